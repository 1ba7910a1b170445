//! The asynchronous runtime of the commands that talk to a cluster.

/// Runs a command's asynchronous part on this thread.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name look-up that hangs must not hold the process past a deadline.
    runtime.shutdown_background();
    result
}
