//! `weir state`.

use serde_json::json;
use weir_crds::Faults;
use weir_engine::inspect::Inspector;

use crate::{cli, load, print, rows::Printer};

pub async fn state(arguments: cli::State) -> anyhow::Result<()> {
    let mut job = load::to_inspect(&arguments.job)?;
    let checkpoint = job.spec.checkpoint.get_or_insert_default();
    checkpoint.path = arguments.checkpoint.or(checkpoint.path.take()).filter(|path| !path.is_empty());
    let Some(path) = &checkpoint.path else {
        let is_in_pod = checkpoint.volume_claim.is_some() && std::path::Path::new(weir_crds::CHECKPOINT_MOUNT).exists();
        return match is_in_pod {
            true => inspect(Inspector::new(job, arguments.snapshot)?, arguments.sql, arguments.json).await,
            false => Err(Faults::one("--checkpoint", "is needed, since the manifest has no checkpoint.path").into()),
        };
    };
    let settings = checkpoint.options.values().map(|value| &value.0).filter(|_| path.contains("://"));
    if let Some((name, _)) = settings.chain([path]).find_map(|text| text.split_once("${")?.1.split_once('}')) {
        return Err(Faults::one("spec.checkpoint", format!("{name} is not set; export it")).into());
    }
    // The store would wait for the folder, as for a volume that is not mounted yet.
    if !path.contains("://") && !std::path::Path::new(path).exists() {
        anyhow::bail!("{path} has no commit; run the job first, or correct the path");
    }
    inspect(Inspector::new(job, arguments.snapshot)?, arguments.sql, arguments.json).await
}

async fn inspect(inspector: Inspector, sql: Option<String>, is_json: bool) -> anyhow::Result<()> {
    let Some(sql) = sql else {
        let parts = inspector.describe().await?;
        return parts
            .iter()
            .try_for_each(|part| print(&if is_json { format!("{}\n", json!(part)) } else { part.to_string() }));
    };
    let mut printer = Printer::new(is_json);
    inspector.query(&sql, |rows| printer.add(rows)).await?;
    printer.finish()
}
