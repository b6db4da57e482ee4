namespace Tasklane;

/// <summary>
/// Runs our own brief continuations where their task ends, even if it asks for asynchronous ones,
/// so that they never depend on .NET's pool having a free thread. A continuation does not see it
/// as <see cref="TaskScheduler.Current"/>.
/// </summary>
internal sealed class Immediate : TaskScheduler
{
    private static readonly Immediate Instance = new();

    public static Task After(Task task, Action<Task> continuation) => task.ContinueWith(
        continuation,
        CancellationToken.None,
        TaskContinuationOptions.ExecuteSynchronously | TaskContinuationOptions.HideScheduler | TaskContinuationOptions.DenyChildAttach,
        Instance);

    /// <summary>
    /// Calls a function inside a task of this scheduler. .NET resumes no await in line while such a task is the current one.
    /// </summary>
    public static bool WithoutInlining(Func<object?, bool> function, object state)
    {
        var task = new Task<bool>(function, state, TaskCreationOptions.DenyChildAttach);
        task.Start(Instance);
        return task.Result;
    }

    protected override void QueueTask(Task task) => TryExecuteTask(task);

    protected override bool TryExecuteTaskInline(Task task, bool taskWasPreviouslyQueued) => TryExecuteTask(task);

    protected override IEnumerable<Task> GetScheduledTasks() => [];
}
