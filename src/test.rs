//! `weir test`.

use anyhow::bail;
use weir_engine::script::Case;

use crate::{cli, load, print};

pub async fn test(arguments: cli::Test) -> anyhow::Result<()> {
    let job = load::to_inspect(&arguments.job)?;
    let case = Case::parse(load::bytes(&arguments.case, u64::MAX)?, &arguments.case.display().to_string(), &job)?;
    let outcome = case.run(job, arguments.readers.into(), print).await?;
    match (outcome.differences.len(), outcome.checked) {
        (0, 0) => eprintln!("the case expects nothing, so nothing was checked"),
        (0, checked) => eprintln!("passed: {checked} of {checked} results are as expected"),
        (differing, checked) => bail!("{differing} of {checked} results differ\n{}", outcome.differences.join("\n")),
    }
    Ok(())
}
