fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/weir.proto");
    // protox spares users a system `protoc`.
    let descriptors = protox::compile(["weir.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .type_attribute("weir.BlockId", "#[derive(PartialOrd, Ord, serde::Serialize, serde::Deserialize)]")
        .type_attribute("weir.Schedule", "#[derive(serde::Serialize, serde::Deserialize)]")
        .compile_fds(descriptors)?;
    Ok(())
}
