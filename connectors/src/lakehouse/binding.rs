//! Remembers in the checkpoint which table a sink writes.
//!
//! A table that is dropped and recreated lacks the rows so far, and the marker. To go on in it would hide both.

use serde::{Deserialize, Serialize};
use weir_checkpoint::{Checkpoint, layout};
use weir_protocol::{Error, Result, Subject, data_loss, envelope, envelope::Kind, hash, refused};

use crate::sink::SinkContext;

#[derive(PartialEq, Serialize, Deserialize)]
struct Binding {
    table_id: String,
    /// The manifest's, at that time. Each allows another table once.
    reset: Option<String>,
}

/// Those of one sink and one address. The last counts.
pub(super) struct Bindings {
    checkpoint: Checkpoint,
    prefix: String,
    reset: Option<String>,
}

impl Bindings {
    pub fn new(checkpoint: &Checkpoint, context: &SinkContext, address: &str) -> Self {
        let prefix = format!("{}/{}.{}.", layout::TABLES, context.name, hash::digest(address));
        Self { checkpoint: checkpoint.clone(), prefix, reset: context.reset.clone() }
    }

    /// Fails unless the sink may write the table of this id, or with `None` create one.
    pub async fn bind(&self, table_id: Option<&str>) -> Result<()> {
        loop {
            let stored = self.read().await?;
            let has_new_reset = self.reset.is_some() && stored.iter().all(|binding| binding.reset != self.reset);
            match (stored.last().filter(|_| !has_new_reset), table_id) {
                (Some(bound), _) if Some(bound.table_id.as_str()) == table_id => return Ok(()),
                (Some(_), _) => return Err(replaced(table_id.is_some())),
                (None, None) => return Ok(()),
                (None, Some(id)) => {
                    let binding = Binding { table_id: id.to_owned(), reset: self.reset.clone() };
                    let contents =
                        envelope::wrap(Kind::Identity, &serde_json::to_vec(&binding).map_err(Error::internal)?);
                    let file = format!("{}{:06}.{}", self.prefix, stored.len(), hash::digest(id));
                    self.checkpoint.write(&file, contents).await;
                }
            }
        }
    }

    async fn read(&self) -> Result<Vec<Binding>> {
        let mut bindings = Vec::new();
        for file in self.checkpoint.list(layout::TABLES).await.iter().filter(|file| file.starts_with(&self.prefix)) {
            let contents = self.checkpoint.read_whole(Kind::Identity, file).await;
            let json = contents.and_then(|contents| envelope::open(Kind::Identity, &contents));
            let damaged =
                || data_loss!("{} is damaged; delete it", self.checkpoint.locate(file)).about(Subject::Checkpoint);
            bindings.push(json.ok().and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(damaged)?);
        }
        Ok(bindings)
    }
}

pub(super) fn replaced(is_recreated: bool) -> Error {
    let fate = if is_recreated { "dropped and recreated" } else { "dropped" };
    refused!(
        "it has been {fate}, and the rows so far with it; restore it, or begin a new one with a reset that has a new id \
         and this sink in dropOutput, and startFrom to fill it again"
    )
}
