using System.Diagnostics;
using System.Runtime.InteropServices;

/// <summary>Process CPU time. Reading each thread's clock first brings it up to date.</summary>
sealed class CpuClock
{
    const int ProcessClock = 2;

    // ~tid * 8 + 6 is Linux's encoding of a thread's CPU clock.
    readonly int[] threadClocks = [.. Directory.GetDirectories("/proc/self/task")
        .Select(path => ~int.Parse(Path.GetFileName(path)) * 8 + 6)];

    record struct Timespec(long Seconds, long Nanoseconds);

    [DllImport("libc")]
    static extern int clock_gettime(int clock, out Timespec time);

    public long Ns()
    {
        foreach (int clock in threadClocks) clock_gettime(clock, out _);
        clock_gettime(ProcessClock, out var time);
        return time.Seconds * 1_000_000_000 + time.Nanoseconds;
    }
}

/// <summary>The counterpart of bench.h.</summary>
static unsafe class Harness
{
    public const int Strands = 64;
    const int MaxSlots = 256;

    [StructLayout(LayoutKind.Sequential, Size = 128)]
    struct Slot { public long Count, Sum; }

    static readonly Slot* slots = NewSlots(MaxSlots), lanes = NewSlots(Strands);
    static int slotsUsed;
    [ThreadStatic] static Slot* mySlot;

    static Slot* NewSlots(int n) => (Slot*)NativeMemory.AlignedAlloc((nuint)(n * sizeof(Slot)), 128);

    [DllImport("libc", EntryPoint = "usleep")]
    public static extern int SleepUs(uint microseconds);

    public static long Now() => Stopwatch.GetTimestamp() * (1_000_000_000 / Stopwatch.Frequency);
    public static double NsPer(long start, long n) => (double)(Now() - start) / n;
    public static long SumBelow(long n) => n * (n - 1) / 2;

    public static void Check(bool ok, string what)
    {
        if (ok) return;
        Console.Error.WriteLine($"check failed: {what}");
        Environment.Exit(1);
    }

    public static double Percentile(long[] values, double p)
    {
        Array.Sort(values);
        return values[(int)(values.Length * p / 100)];
    }

    public static double RssKiB()
    {
        foreach (string line in File.ReadLines("/proc/self/smaps_rollup"))
            if (line.StartsWith("Rss:", StringComparison.Ordinal)) return long.Parse(line[4..^2]);
        throw new InvalidDataException("no Rss line");
    }

    /// <summary>Counts one job in the calling thread's own cache line.</summary>
    public static void Hit(long value)
    {
        Slot* slot = mySlot;
        if (slot == null)
        {
            int index = Interlocked.Increment(ref slotsUsed) - 1;
            Check(index < MaxSlots, "too many threads");
            mySlot = slot = slots + index;
        }
        slot->Sum += value;
        Volatile.Write(ref slot->Count, slot->Count + 1);
    }

    public static void OrderedHit(long id)
    {
        Check(lanes[id % Strands].Count++ == id / Strands, "FIFO order");
        Hit(1);
    }

    static (long Count, long Sum) Totals()
    {
        long count = 0, sum = 0;
        for (int i = 0; i < Volatile.Read(ref slotsUsed); i++)
        {
            count += Volatile.Read(ref slots[i].Count);
            sum += slots[i].Sum;
        }
        return (count, sum);
    }

    public static void AwaitHits(long count, long sum)
    {
        for (long start = Now(); Totals().Count < count && Now() - start < 30_000_000_000;)
            SleepUs(200);
        Check(Totals() == (count, sum), "job count and sum");
    }

    public static int ThreadsThatRan()
    {
        int threads = 0;
        for (int i = 0; i < slotsUsed; i++) threads += slots[i].Count != 0 ? 1 : 0;
        return threads;
    }

    /// <summary>Prints one pass, and with `repeat` another for each line of input.</summary>
    public static void Measure(string name, Func<double> pass, string unit, bool warm, bool repeat)
    {
        warm &= Environment.GetEnvironmentVariable("BENCH_NO_WARM_UP") is null;
        // Longer than the native programs' warm-up, so that tiered compilation can finish.
        for (long start = Now(); warm && Now() - start < 1_500_000_000;) RunPass(pass);
        do Console.WriteLine($"{name} {RunPass(pass):F2} {unit}");
        while (repeat && Console.ReadLine() is not null);
    }

    static double RunPass(Func<double> pass)
    {
        new Span<Slot>(slots, MaxSlots).Clear();
        new Span<Slot>(lanes, Strands).Clear();
        return pass();
    }
}
