//! Takes a sample of files or of a topic, and changes nothing there.

use weir_crds::{Source, SourceConnector};
use weir_formats::{
    infer,
    infer::{FileSample, Guess},
    settings::Settings,
};
use weir_protocol::{Result, internal, refused};

use crate::{file::Folder, kafka, tracker::blocking};

const MOST_FILES: usize = 16;

/// Of `source`, only the connector and the encoding count.
pub async fn guess(source: &Source, registry: Option<&str>) -> Result<Guess> {
    match &source.connector {
        SourceConnector::File(files) => {
            let (folder, encoding) = (Folder::new(files)?, Settings::of_source(source)?.encoding);
            blocking(move || {
                let all = folder.list()?;
                if all.is_empty() {
                    return Err(refused!("it has no file, other than those whose names begin with _ or a dot"));
                }
                let chosen: Vec<_> = all.iter().step_by(all.len().div_ceil(MOST_FILES)).collect();
                let mut samples = Vec::new();
                for found in &chosen {
                    let path = folder.as_spelled(&found.path);
                    samples.push(FileSample::take(path, folder.open(found)?, encoding, chosen.len())?);
                }
                let mut guess = infer::of_files(samples)?;
                if chosen.len() < all.len() {
                    guess.notes.insert(0, format!("the sample is of {} of the {} files", chosen.len(), all.len()));
                }
                Ok(guess)
            })
            .await
        }
        SourceConnector::Kafka(settings) => {
            let settings = settings.clone();
            infer::of_messages(&blocking(move || kafka::sample(&settings)).await?, registry).await
        }
        other => Err(internal!("{} cannot be sampled", other.kind())),
    }
}
