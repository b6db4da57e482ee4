using System.Runtime.CompilerServices;

namespace Tasklane;

/// <summary>
/// Current in every managed job and post, so that <c>await</c> comes back to their scheduler. It also
/// keeps other code off the thread: .NET runs an await's continuation in line only where there is
/// no such context, or the very one that the await captured.
/// </summary>
/// <param name="scheduler">Where continuations run.</param>
/// <param name="job">The async job whose steps they are, with its priority, name, flow id and transaction; or 0.</param>
internal sealed class SchedulerContext(Scheduler scheduler, ulong job = 0) : SynchronizationContext
{
    public Scheduler Scheduler => scheduler;

    public ulong Job => job;

    public override void Post(SendOrPostCallback d, object? state)
    {
        Marshalling.NotNull(d);
        if (state is Action { Target: BriefContinuation })
        {
            d(state);
            return;
        }
        var entry = new Posted(this, static (callback, state) => Unsafe.As<SendOrPostCallback>(callback)(state), d, state);
        // An exception from here would end the process, and any other thread would break affinity.
        if (scheduler.Continue(job, entry) is { } refusal)
        {
            Library.Report(refusal);
        }
    }

    public override void Send(SendOrPostCallback d, object? state)
    {
        Marshalling.NotNull(d);
        if (scheduler.IsCurrent)
        {
            d(state);
        }
        else
        {
            scheduler.Invoke(() => d(state));
        }
    }

    public override SynchronizationContext CreateCopy() => this;
}

/// <summary>
/// Its methods, as continuations, only tell the library that a body has ended. When that happens on another thread,
/// a <see cref="SchedulerContext"/> calls them there, so that the news does not wait in the scheduler's queue.
/// A pooled <c>ValueTask</c> wraps its continuation, so its news does go through the queue.
/// </summary>
internal abstract class BriefContinuation;
