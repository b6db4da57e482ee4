using System.Runtime.CompilerServices;

namespace Tasklane.Tests;

/// <summary>Bodies that return something to await.</summary>
internal static class AwaitableTests
{
    private interface IAwaitable
    {
        TaskAwaiter GetAwaiter();
    }

    private interface IOperation : IAwaitable;

    public static void NoMethodTakesAnAwaitableAsDone()
    {
        TryEachWay(async task => await task);
        TryEachWay(task => new ValueTask(task));
        TryEachWay(NumberAfter);
        TryEachWay(task => task.ConfigureAwait(false));
        TryEachWay(task => NumberAfter(task).ConfigureAwait(false));
        TryEachWay(NativeTask.FromTask);
        TryEachWay(task => new Foreign(task));
    }

    public static void AnInheritedInterfacesAwaiterIsFound() => TryEachWay<IOperation>(task => new Foreign(task));

    public static void AnInternalAwaiterIsFound() => TryEachWay(task => new Unexported(task));

    // As from `() => device?.WriteAsync()`.
    public static void ANullableValueTaskIsAwaited()
    {
        TryEachWay<ValueTask?>(task => new ValueTask(task));
        TryEachWay<ValueTask<int>?>(task => new ValueTask<int>(NumberAfter(task).AsTask()));
        using var plc = Scheduler.CreateDedicated("plc");
        True(plc.Invoke(() => (ValueTask?)null) is null);
    }

    public static async Task ValueTasksAreUnwrapped()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        using var live = new CancellationTokenSource();
        var gate = new Signal();
        Task[] plain =
        [
            plc.InvokeAsync(() => new ValueTask(gate.Task)),
            plc.InvokeAsync(_ => new ValueTask(gate.Task), new() { Name = "write" }),
            plc.InvokeAsync(() => new ValueTask(gate.Task), live.Token),
            plc.InvokeAsync(async _ => await gate.Task, cancellationToken: live.Token),
        ];
        Task<int>[] numbers =
        [
            plc.InvokeAsync(() => NumberAfter(gate.Task)),
            plc.InvokeAsync(_ => NumberAfter(gate.Task), new() { Name = "read" }),
            plc.InvokeAsync(_ => NumberAfter(gate.Task), live.Token),
            plc.InvokeAsync(async () => await NumberAfter(gate.Task), live.Token),
        ];
        plc.Invoke(() => { });
        True(!plain.Concat(numbers).Any(task => task.IsCompleted));
        gate.Set();
        await Task.WhenAll(plain);
        Equal(28, (await Task.WhenAll(numbers)).Sum());
        Equal(7, await plc.Invoke(() => NumberAfter(Task.Delay(1))));
    }

    public static async Task EveryTakesEachKindOfLambda()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        using var ticked = new CountdownEvent(5);
        void Tick(CancellationToken stop) => ticked.Signal(stop.CanBeCanceled ? 1 : 9);
        plc.Every(Never, async stop =>
        {
            await Task.Yield();
            Tick(stop);
        });
        plc.Every(Never, stop => Tick(stop));
        plc.Every(Never, (_, stop) => Tick(stop));
        plc.Every(Never, () => ticked.Signal());
        plc.Every(Never, _ =>
        {
            ticked.Signal();
            return JobStep.Done;
        });
        True(ticked.Wait(Deadline));
        await plc.DisposeAsync();
    }

    public static void OutcomesAreThoseOfTaskRun()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        var foreign = new CancellationToken(canceled: true);
        Func<Task>[] bodies =
        [
            () => Task.FromCanceled(foreign),
            () => Task.FromException(new OperationCanceledException()),
            () => Task.WhenAll(Task.FromException(new IOException()), Task.FromException(new FormatException())),
            () => Task.WhenAll(Later(new IOException()), Later(new IOException())),
            () => Later(new OperationCanceledException(foreign)),
            () => throw new OperationCanceledException(foreign),
            () => throw new IOException(),
            () => null!,
        ];
        foreach (Func<Task> body in bodies)
        {
            Equal(Describe(Task.Run(body)), Describe(plc.InvokeAsync(body)));
        }
        Action throws = () => throw new OperationCanceledException(foreign);
        Equal(Describe(Task.Run(throws)), Describe(plc.InvokeAsync(throws)));

        static async Task Later(Exception error)
        {
            await Task.Yield();
            throw error;
        }

        string Describe(Task task) =>
            $"{Ended(task)} {string.Join(' ', task.Exception?.InnerExceptions.Select(error => error.GetType().Name) ?? [])} "
            + (task.IsCanceled && Fails<OperationCanceledException>(task).CancellationToken == foreign);
    }

    public static void ACancellingShutdownCancelsARunningAsyncJob()
    {
        var plc = Scheduler.CreateDedicated("plc");
        Task job = plc.InvokeAsync(stop => Task.Delay(Never, stop));
        plc.Invoke(() => { });
        True(plc.Shutdown(ShutdownMode.Cancel, Deadline));
        Equal(TaskStatus.Canceled, Ended(job));
    }

    public static void BlockingOnAJobBehindTheCallerIsRefused()
    {
        using Scheduler plc = Scheduler.CreateDedicated("plc"), lane = plc.CreateLane(), serial = Scheduler.DefaultPool.CreateLane();
        int runs = 0;
        Action[] waits =
        [
            () => plc.Invoke(() => plc.InvokeAsync(() => runs++).Result),
            () => plc.Invoke(() => lane.InvokeAsync(() => runs++).Result),
            () => lane.Invoke(() => plc.InvokeAsync(() => runs++, new() { Timeout = Never }).Result),
            () => serial.Invoke(() => serial.InvokeAsync(() => runs++).Wait()),
            () => plc.Start(() => plc.InvokeAsync(() => runs++).Wait()).GetAwaiter().GetResult(),
            () => plc.Invoke(() => plc.ForRangesAsync(1, (_, _, _) => runs++).Wait()),
        ];
        foreach (Action wait in waits)
        {
            True(Throws<AggregateException>(wait).InnerException is TasklaneException { Status: Status.WouldDeadlock });
        }
        Equal(0, plc.Invoke(() => serial.Invoke(() => runs)));
        using var wide = Scheduler.DefaultPool.CreateLane(new() { Concurrency = 2 });
        Equal(1, wide.Invoke(() => wide.InvokeAsync(() => 1).Result));
    }

    public static async Task AJobCanAwaitAnotherOfItsScheduler()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        await plc.InvokeAsync(async () =>
        {
            Equal(1, await plc.InvokeAsync(() => 1));
            Task failed = plc.InvokeAsync(() => Task.WhenAll(Task.FromException(new IOException()), Task.FromException(new FormatException())));
            Task cancelled = plc.InvokeAsync(() => 1, new CancellationToken(canceled: true));
            await Task.WhenAny(Task.WhenAll(failed, cancelled));
            Fails<IOException>(failed);
            True(failed.Exception!.Flatten().InnerExceptions is [IOException, FormatException] && cancelled.IsCanceled);
        });
    }

    public static void ASourceThatIsResetCancelsItsNextJobs()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        using var source = new CancellationTokenSource();
        plc.Invoke(() => { }, new() { CancellationToken = source.Token });
        True(source.TryReset());
        using var jam = new Jam(plc);
        Task[] queued = [plc.InvokeAsync(() => { }, source.Token), plc.InvokeAsync(() => { }, source.Token)];
        source.Cancel();
        True(queued.All(job => Ended(job) == TaskStatus.Canceled));
    }

    private static async ValueTask<int> NumberAfter(Task task)
    {
        await task;
        return 7;
    }

    // Each way in gets a body whose awaitable fails later. It must wait for that, and pass the exception on.
    private static void TryEachWay<T>(Func<Task, T> wrap)
    {
        Func<Scheduler, Func<T>, Task?>[] ways =
        [
            (plc, body) => plc.InvokeAsync(body),
            (plc, body) => plc.InvokeAsync(_ => body()),
            (plc, body) => Task.Run(() => { plc.Invoke(body); }),
            (plc, body) => plc.ForRangesAsync(1, (_, _, _) => body()),
            (plc, body) => Unawaited(() => plc.Post(body)),
            (plc, body) => Unawaited(() => plc.Post(_ => body(), 1)),
            (plc, body) => Unawaited(() => NativeTask.Delay(Brief).OnDone(plc, _ => body())),
            (plc, body) => Unawaited(() => plc.Every(Never, body)),
            (plc, body) => Unawaited(() => plc.Every(Never, _ => body())),
            (plc, body) => Unawaited(() => plc.Every(Never, (_, _) => body())),
        ];
        foreach (var way in ways)
        {
            using var plc = Scheduler.CreateDedicated("plc");
            var gate = new TaskCompletionSource();
            var started = new Signal();
            Task? outcome = way(plc, () =>
            {
                started.Set();
                return wrap(gate.Task);
            });
            started.Wait();
            plc.Invoke(() => { });
            True(!plc.Shutdown(ShutdownMode.Drain, Brief));
            gate.SetException(new IOException("late"));
            Equal("late", (outcome is null ? Unhandled.Take() : Fails<Exception>(outcome)).Message);
            True(plc.Shutdown(ShutdownMode.Drain, Deadline));
        }

        static Task? Unawaited(Action start)
        {
            start();
            return null;
        }
    }

    private sealed class Foreign(Task task) : IOperation
    {
        public TaskAwaiter GetAwaiter() => task.GetAwaiter();
    }

    private sealed class Unexported(Task task)
    {
        internal TaskAwaiter GetAwaiter() => task.GetAwaiter();
    }
}
