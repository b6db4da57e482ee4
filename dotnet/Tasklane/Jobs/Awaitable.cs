using System.Diagnostics.CodeAnalysis;
using System.Reflection;
using System.Runtime.CompilerServices;

namespace Tasklane;

/// <summary>Finds out whether what a body returns can be awaited, so that no such body is taken as done too early.</summary>
internal static class Awaitable<T>
{
    public static readonly bool IsAwaitable = Awaitable.Method(Type, "GetAwaiter") is not null;

    // A body such as `() => device?.WriteAsync()` returns a nullable ValueTask.
    private static Type Type => Nullable.GetUnderlyingType(typeof(T)) ?? typeof(T);

    /// <summary>A task that ends as the awaitable does. Afterwards <paramref name="value"/> can still be awaited.</summary>
    public static Task AsTask(ref T value)
    {
        switch (value)
        {
            case null:
                return Task.CompletedTask;
            case Task task:
                return task;
            case NativeTask task:
                return task.AsTask();
#if NET
            case ValueTask once:
                Task converted = once.AsTask();
                value = (T)(object)new ValueTask(converted);
                return converted;
#endif
            default:
                if (Awaitable.Method(Type, "Preserve") is { } preserve && preserve.ReturnType == Type)
                {
                    value = (T)preserve.Invoke(value, null)!;
                }
                return Awaitable.ByPattern(Awaitable.Method(Type, "GetAwaiter")!, value);
        }
    }
}

internal static class Awaitable
{
    public static Task AsTask<T>(T value) => Awaitable<T>.IsAwaitable ? Awaitable<T>.AsTask(ref value) : Task.CompletedTask;

    /// <summary>Reports the failure of a task that nobody else awaits. The result succeeds when the task has ended.</summary>
    public static Task Observe(Task task) => Immediate.After(task, static ended => Library.Guard(ended.GetAwaiter().GetResult));

    /// <summary>Awaits as the compiler would, for a type that this assembly does not know.</summary>
    public static Task ByPattern(MethodInfo getAwaiter, object awaitable)
    {
        object awaiter = getAwaiter.Invoke(awaitable, null)!;
        var ended = new TaskCompletionSource<Task>();
        void End() => ended.SetResult(ResultOf(getAwaiter.ReturnType, awaiter));
        if (Method(getAwaiter.ReturnType, "get_IsCompleted")!.Invoke(awaiter, null) is true)
        {
            End();
        }
        else
        {
            ((INotifyCompletion)awaiter).OnCompleted(End);
        }
        return ended.Task.Unwrap();
    }

#if NET
    [DynamicDependency(DynamicallyAccessedMemberTypes.PublicMethods, typeof(ValueTask<>))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.PublicMethods, typeof(ValueTaskAwaiter<>))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.PublicMethods, typeof(ValueTask))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.PublicMethods, typeof(Task))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.PublicMethods, typeof(NativeTask))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.All, typeof(ConfiguredTaskAwaitable))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.All, typeof(ConfiguredTaskAwaitable<>))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.All, typeof(ConfiguredValueTaskAwaitable))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.All, typeof(ConfiguredValueTaskAwaitable<>))]
    [DynamicDependency(DynamicallyAccessedMemberTypes.All, typeof(YieldAwaitable))]
    [UnconditionalSuppressMessage("Trimming", "IL2070", Justification = "The attributes above keep the framework's awaitables.")]
#endif
    public static MethodInfo? Method(Type type, string name)
    {
        MethodInfo? method = type.GetMethod(name, BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance, null, Type.EmptyTypes, null);
        if (method is { IsPublic: true } or { IsAssembly: true } or { IsFamilyOrAssembly: true })
        {
            return method;
        }
        // Reflection gives a class the methods of its bases, but not an interface.
        return type.IsInterface ? type.GetInterfaces().Select(inherited => Method(inherited, name)).FirstOrDefault(found => found is not null) : null;
    }

    private static Task ResultOf(Type type, object awaiter)
    {
        // The builder makes a cancelled task of an OperationCanceledException, as an async method would.
        var result = AsyncTaskMethodBuilder.Create();
        try
        {
            Method(type, "GetResult")!.Invoke(awaiter, null);
            result.SetResult();
        }
        catch (TargetInvocationException error)
        {
            result.SetException(error.InnerException!);
        }
        return result.Task;
    }
}
