namespace Tasklane;

public partial class Scheduler : TaskScheduler
{
    private Func<object?, bool>? _tryExecuteTask;

    /// <inheritdoc/>
    public override int MaximumConcurrencyLevel => Math.Min(Stats.MaxConcurrency, _parent?.MaximumConcurrencyLevel ?? int.MaxValue);

    /// <inheritdoc/>
    protected override void QueueTask(Task task)
    {
        if ((Executor is null ? Queue(task) : Executor.Queue(task, Queue)) is { } refusal)
        {
            throw refusal;
        }
    }

    /// <summary>Runs the task only inside one of this scheduler's jobs, where it has the right thread and takes no further place.</summary>
    protected override bool TryExecuteTaskInline(Task task, bool taskWasPreviouslyQueued) =>
        IsCurrent && Ambient.Run(ContextInTransaction(), null, new QueuedTask(this, task)) != 0;

    /// <inheritdoc/>
    protected override IEnumerable<Task> GetScheduledTasks() =>
    [
        .. Roots.Snapshot<QueuedTask>()
            .Where(queued => queued.Scheduler == this && queued.Task?.Status == TaskStatus.WaitingToRun)
            .Select(queued => queued.Task),
    ];

    // A task that an exclusive job starts must come back into the transaction after its own awaits, or the job could not await it.
    private SchedulerContext? ContextInTransaction() => Transaction.Holding(this) is { } holder ? new(this, holder.Job) : null;

    private Exception? Queue(Task task) => ContextInTransaction() is { } context
        ? Continue(context.Job, new Posted(context, static (self, task) => ((Scheduler)self).TryExecuteTask((Task)task!), this, task))
        : Continue(0, new QueuedTask(this, task));

    // A task whose token has fired ends without becoming the current task, so .NET would resume its caller here, ahead of
    // all that is queued. A scheduler cannot see that token. A pool has other threads, and is spared the cost.
    private bool Run(Task task) => Grows
        ? TryExecuteTask(task)
        : Immediate.WithoutInlining(_tryExecuteTask ??= queued => TryExecuteTask((Task)queued!), task);

    /// <summary>A task, which brings its own callback and execution context.</summary>
    private readonly record struct QueuedTask(Scheduler Scheduler, Task Task) : IRooted, IStep
    {
        public void Run()
        {
            if (Scheduler.Executor?.Rejects(Task) == true)
            {
                return;
            }
            if ((Task.CreationOptions & TaskCreationOptions.LongRunning) == 0)
            {
                Execute();
            }
            else
            {
                ExecuteBlocking();
            }
        }

        public int Invoke() => Scheduler.Run(Task) ? 1 : 0;

        // With no synchronization context, as on .NET's own schedulers: an await would prefer one to
        // TaskScheduler.Current, and so leave this scheduler, or one that is built on top of it.
        private void Execute() => Ambient.Run(null, null, this);

        private void ExecuteBlocking()
        {
            using (Library.Blocking())
            {
                Execute();
            }
        }
    }
}
