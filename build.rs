//! Generates the client for Katib's gRPC services, with no need for protoc.

const DIRECTORY: &str = "src/collect/sink/katib";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={DIRECTORY}/katib.proto");
    let descriptors = protox::compile(["katib.proto"], [DIRECTORY])?;
    tonic_prost_build::configure().build_server(false).compile_fds(descriptors)?;
    Ok(())
}
