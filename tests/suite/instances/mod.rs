//! Several instances of one server.

mod contract;
mod failures;
mod fleet;
#[cfg(all(feature = "auth", feature = "tasks"))]
mod protected;
mod replay;
mod sharing;
mod wire;

#[tokio::test(start_paused = true)]
async fn the_memory_store_keeps_the_contract() {
    contract::check(&tandem_mcp::cluster::MemoryStore::default()).await.unwrap();
}
