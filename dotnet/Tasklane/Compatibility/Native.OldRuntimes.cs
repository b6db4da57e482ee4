using System.Runtime.InteropServices;

namespace Tasklane.Interop;

// What .NET Framework and Mono need before the first call into the library.
internal static partial class Native
{
    private const uint LoadWithAlteredSearchPath = 8;

    /// <summary>How long an exit waits for jobs to stop. .NET Framework gives all its handlers together twice as long.</summary>
    private static readonly TimeSpan ExitPatience = TimeSpan.FromSeconds(1);

    static Native()
    {
        if (IsWindows)
        {
            LoadForThisArchitecture();
        }
        if (Type.GetType("Mono.Runtime") is not null)
        {
            AppDomain.CurrentDomain.ProcessExit += (_, _) => EndThreadsOrProcess();
        }
        else if (RuntimeInformation.FrameworkDescription.StartsWith(".NET Framework", StringComparison.Ordinal))
        {
            // It ends the process with an error if a native thread calls managed code after its shutdown.
            AppDomain.CurrentDomain.ProcessExit += (_, _) => EndThreads();
        }
    }

    private static bool IsWindows => RuntimeInformation.IsOSPlatform(OSPlatform.Windows);

    // .NET Framework looks for a library only beside the program, but an AnyCPU program needs one for each
    // architecture. Tasklane.targets copies both, and the imports bind to the one that is loaded here.
    private static void LoadForThisArchitecture()
    {
        string architecture = Environment.Is64BitProcess ? "win-x64" : "win-x86";
        string folder = Path.Combine(AppContext.BaseDirectory, AppDomain.CurrentDomain.RelativeSearchPath ?? "");
        _ = LoadLibraryExW(Path.Combine(folder, architecture, "tasklane.dll"), 0, LoadWithAlteredSearchPath);
    }

    private static bool EndThreads()
    {
        try
        {
            return tl_shutdown_all(Marshalling.Nanoseconds(ExitPatience)) != TL_UNFINISHED;
        }
        catch (Exception error) when (error is DllNotFoundException or BadImageFormatException)
        {
            // The program's first call has thrown the same, and no thread was started.
            return true;
        }
    }

    // At exit, Mono 6.8 waits for every native thread that has ever run managed code.
    private static void EndThreadsOrProcess()
    {
        if (!EndThreads())
        {
            Action<int> end = IsWindows ? ExitProcess : exit;
            end(Environment.ExitCode);
        }
    }

    [DllImport("kernel32", ExactSpelling = true)]
    private static extern void ExitProcess(int status);

    [DllImport("kernel32", CharSet = CharSet.Unicode, ExactSpelling = true)]
    private static extern nint LoadLibraryExW(string path, nint reserved, uint flags);

    [DllImport("libc", CallingConvention = CallingConvention.Cdecl)]
    private static extern void exit(int status);
}
