using System.Collections.Concurrent;
using System.Reflection;
using System.Threading.Tasks.Dataflow;

namespace Tasklane.Tests;

internal static class TaskSchedulerTests
{
    public static async Task AJobWithASmallStackCanWaitForItsOwnTask()
    {
        // It is disposed only on success, since that would wait for a job that hangs.
        var plc = Scheduler.CreateDedicated(new DedicatedOptions { StackSize = 64 << 10 });
        Equal(3, await plc.InvokeAsync(() => plc.Start(() => 3).Result));
        plc.Dispose();
        Throws<ArgumentException>(() => Scheduler.CreateDedicated(new DedicatedOptions { StackSize = 512 }));
    }

    public static async Task TasksRunInOrderOnTheDedicatedThread()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        int thread = plc.Invoke(() => ThreadId);
        List<(int, int)> seen = [];
        await Task.WhenAll(Enumerable.Range(0, 1000).Select(i => plc.Start(() => seen.Add((i, ThreadId)))));
        True(seen.SequenceEqual(Enumerable.Range(0, 1000).Select(i => (i, thread))));
        Equal(thread, await Task.Delay(1).ContinueWith(_ => ThreadId, plc));
        True(await plc.Start(() => TaskScheduler.Current == plc && Scheduler.Running == plc && plc.IsCurrent));
        True(Scheduler.Running is null && !plc.IsCurrent);
    }

    public static void NothingIsInlinedOnAnotherThread()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        using var other = Scheduler.CreateDedicated("other");
        int thread = plc.Invoke(() => ThreadId);
        Equal(thread, other.Invoke(() => plc.Start(() => ThreadId).Result));
        var task = new Task<int>(() => ThreadId);
        task.RunSynchronously(plc);
        Equal(thread, task.Result);
        Equal(thread, Task.CompletedTask.ContinueWith(_ => ThreadId, default, TaskContinuationOptions.ExecuteSynchronously, plc).Result);
    }

    public static void AJobThatWaitsForItsOwnSchedulersTaskRunsIt()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        using var lane = plc.CreateLane();
        Equal(7, plc.Invoke(() => plc.Start(() => 7).Result));
        Equal(8, lane.Invoke(() => lane.Start(() => 8).Result));
        Equal(9, lane.Invoke(() => plc.Start(() => 9).Result));
    }

    public static void AParentsJobDoesNotInlineALanesTask()
    {
        using var pool = Scheduler.CreatePool();
        using var lane = pool.CreateLane();
        var gauge = new Gauge();
        Task.WaitAll([.. Enumerable.Range(0, 200).Select(_ => pool.Start(() => lane.Start(() =>
        {
            True(lane.IsCurrent);
            gauge.Visit();
        }).Wait()))]);
        Equal(1, gauge.Peak);
    }

    public static void ConcurrencyLevels()
    {
        using var pool = Scheduler.CreatePool(new() { MinThreads = 2, MaxThreads = 5 });
        using var plc = Scheduler.CreateDedicated("plc");
        using var loop = Scheduler.CreateLoop();
        using Scheduler serial = pool.CreateLane(), three = pool.CreateLane(new() { Concurrency = 3 });
        using var narrowed = plc.CreateLane(new() { Concurrency = 3 });
        Equal("5 1 1 1 3 1", string.Join(' ', new[] { pool, plc, loop, serial, three, narrowed }.Select(s => s.MaximumConcurrencyLevel)));
        pool.SetConcurrency(1, 2);
        Equal((2, 2), (pool.MaximumConcurrencyLevel, three.MaximumConcurrencyLevel));
    }

    public static void ADebuggerSeesOnlyThisSchedulersQueuedTasks()
    {
        using Scheduler plc = Scheduler.CreateDedicated("plc"), other = Scheduler.CreateDedicated("other");
        Task[] queued;
        using (new Jam(plc))
        using (new Jam(other))
        {
            queued = [.. Enumerable.Range(0, 200).Select(_ => plc.Start(() => { }))];
            other.Start(() => { });
            plc.Post(_ => { }, queued[0]);
            True(Scheduled().OrderBy(Order).SequenceEqual(queued));
        }
        Task.WaitAll(queued);
        True(!Scheduled().Any());

        int Order(Task task) => Array.IndexOf(queued, task);

        IEnumerable<Task> Scheduled() => (IEnumerable<Task>)typeof(TaskScheduler)
            .GetMethod("GetScheduledTasks", BindingFlags.NonPublic | BindingFlags.Instance)!.Invoke(plc, null)!;
    }

    public static async Task ParallelAndDataflowKeepToALanesLimit()
    {
        using var lane = Scheduler.DefaultPool.CreateLane(new() { Concurrency = 2 });
        var gauge = new Gauge();
        var options = new ParallelOptions { TaskScheduler = lane };
        int visits = 0;
        Parallel.For(0, 500, options, _ => Visit());
        lane.Invoke(() => Parallel.ForEach(new int[500], options, _ => Visit()));
        await Parallel.ForEachAsync(new int[500], options, async (_, _) =>
        {
            await Task.Yield();
            Visit();
        });
        var block = new ActionBlock<int>(_ => Visit(), new() { TaskScheduler = lane, MaxDegreeOfParallelism = 8 });
        Equal(500, Enumerable.Range(0, 500).Count(block.Post));
        block.Complete();
        await block.Completion;
        Equal(2000, visits);
        True(gauge.Peak <= 2);

        void Visit()
        {
            True(lane.IsCurrent);
            gauge.Visit();
            Interlocked.Increment(ref visits);
        }
    }

    public static void BlockingTasksAllGetThreads()
    {
        using var pool = Scheduler.CreatePool();
        foreach (TaskCreationOptions options in new[] { TaskCreationOptions.LongRunning, TaskCreationOptions.None })
        {
            using var barrier = new Barrier(8);
            Task.WaitAll([.. Enumerable.Range(0, 8).Select(_ => pool.Start(() => True(barrier.SignalAndWait(Deadline)), options))]);
        }
    }

    public static void AFullQueueRefusesJobsButNotTasks()
    {
        using var plc = Scheduler.CreateDedicated(new DedicatedOptions { QueueCapacity = 1 });
        Task<int> task;
        using (new Jam(plc))
        {
            plc.Post(() => { });
            Equal(Status.QueueFull, Throws<TasklaneException>(() => plc.Post(_ => { }, 1)).Status);
            Equal(Status.QueueFull, Fails<TasklaneException>(plc.InvokeAsync(() => { }, new() { RoomTimeout = Brief })).Status);
            task = plc.Start(() => 1);
        }
        Equal(1, task.Result);
    }

    public static async Task AwaitComesBackToTheScheduler()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        await plc.InvokeAsync(Body);
        await plc.Start(Body).Unwrap();

        async Task Body()
        {
            int thread = ThreadId;
            await Task.Delay(1);
            Equal(thread, ThreadId);
            await Task.Yield();
            Equal(thread, ThreadId);
            Equal(thread, await Scheduler.DefaultPool.InvokeAsync(() => thread));
            True(plc.IsCurrent && Scheduler.Running == plc);
        }
    }

    public static async Task ASchedulerBuiltOnOursKeepsItsTasksAcrossAwaits()
    {
        using var pool = Scheduler.CreatePool(new() { MinThreads = 4 });
        TaskScheduler exclusive = new ConcurrentExclusiveSchedulerPair(pool).ExclusiveScheduler;
        var gauge = new Gauge();
        await Task.WhenAll(Enumerable.Range(0, 200).Select(_ => exclusive.Start(async () =>
        {
            await Task.Yield();
            True(TaskScheduler.Current == exclusive && pool.IsCurrent);
            gauge.Visit();
        }).Unwrap()));
        Equal(1, gauge.Peak);
    }

    public static async Task AfterAnAwaitATasksChildrenStayOnItsScheduler()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        await plc.Start(Body).Unwrap();
        // A task that a job runs in line does not inherit the job's context either.
        await plc.InvokeAsync(() => plc.Start(Body).Result);

        async Task Body()
        {
            True(SynchronizationContext.Current is null);
            await Task.Delay(1);
            True(await Task.Factory.StartNew(() => plc.IsCurrent));
            True(await Task.CompletedTask.ContinueWith(_ => plc.IsCurrent));
        }
    }

    public static void WhatAnExceptionHandlerStartsRunsElsewhere()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        using var started = new BlockingCollection<Task<bool>>();
        void Handler(Exception _) => started.Add(Task.Factory.StartNew(async () =>
        {
            bool pooled = Thread.CurrentThread.IsThreadPoolThread;
            await Task.Yield();
            return pooled && Thread.CurrentThread.IsThreadPoolThread;
        }).Unwrap());
        Library.UnhandledException += Handler;
        plc.Post(() => throw new IOException());
        plc.Start(() => Scheduler.Inline.Post(() => throw new IOException()));
        plc.Every(Never, async () =>
        {
            await Task.Yield();
            throw new IOException();
        });
        for (int i = 0; i < 3; i++)
        {
            Reported<IOException>();
            True(started.TryTake(out Task<bool>? task, Deadline) && task.Result);
        }
        Library.UnhandledException -= Handler;
    }

    public static void TheContextSendsAndPosts()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        SynchronizationContext context = plc.SynchronizationContext;
        List<object?> seen = [];
        context.Post(seen.Add, 1);
        context.Send(_ => context.Send(state => seen.Add(plc.IsCurrent ? state : null), 2), null);
        True(seen.SequenceEqual([1, 2]));
        plc.Dispose();
        context.Post(seen.Add, 3);
        Reported<ObjectDisposedException>();
        Equal(2, seen.Count);
    }

    public static void ACallersContinuationStaysOffTheDevicesThread()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        var completed = new TaskCompletionSource();
        Task<bool>[] onDevice;
        using (new Jam(plc))
        {
            plc.Post(completed.SetResult);
            onDevice =
            [
                After(completed.Task),
                After(plc.Start(() => { })),
                After(plc.InvokeAsync(() => { })),
                After(plc.InvokeAsync(async () => await Task.Yield())),
                After(plc.Submit(_ => JobStep.Done).AsTask()),
                After(plc.ForEachAsync([1], (_, _) => default)),
                plc.InvokeAsync(() => { }).ContinueWith(_ => plc.IsCurrent, TaskContinuationOptions.ExecuteSynchronously),
            ];
        }
        True(onDevice.All(task => !task.Result));

        async Task<bool> After(Task task)
        {
            await task.ConfigureAwait(false);
            return plc.IsCurrent || !Thread.CurrentThread.IsThreadPoolThread;
        }
    }

    public static void TheCallerOfATaskCancelledInTheQueueStaysOffTheDevice()
    {
        using Scheduler plc = Scheduler.CreateDedicated("plc"), lane = Scheduler.DefaultPool.CreateLane();
        foreach (Scheduler device in new[] { plc, lane })
        {
            using var source = new CancellationTokenSource();
            Task<bool> onDevice;
            using (new Jam(device))
            {
                onDevice = Call(device, source.Token);
                source.Cancel();
            }
            True(onDevice.Wait(Deadline) && !onDevice.Result);
        }

        static async Task<bool> Call(Scheduler device, CancellationToken token)
        {
            Task task = Task.Factory.StartNew(() => { }, token, default, device);
            await task.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            True(task.IsCanceled);
            return device.IsCurrent;
        }
    }

    public static async Task ExecutionContextFlowsInAndNeverOut()
    {
        using var plc = Scheduler.CreateDedicated("plc");
        var local = new AsyncLocal<int> { Value = 1 };
        List<int> seen = [];
        plc.Post(See);
        plc.Invoke(See);
        await plc.InvokeAsync(See);
        await plc.Start(See);
        await plc.ForEachAsync([1, 2], (_, _) =>
        {
            See();
            return default;
        });
        using (ExecutionContext.SuppressFlow())
        {
            plc.Post(See);
            _ = plc.Start(See);
            plc.Invoke(See);
            Scheduler.Inline.Post(() => local.Value = 3);
            True(ExecutionContext.IsFlowSuppressed());
        }
        Equal("111111000", string.Concat(seen));
        Equal(1, local.Value);

        void See()
        {
            seen.Add(local.Value);
            local.Value = 2;
        }
    }
}
