//! Finds the state and the positions that a reset goes back to.

use std::path::Path;

use weir_checkpoint::{
    Checkpoint, Copies,
    commit::{Commit, Verdict},
    layout, store,
};
use weir_crds::{Job, Reset};
use weir_protocol::{Error, Result, Subject, Troubles, random_id, refused, unavailable};

pub(super) struct Restore {
    pub kept: Commit,
    /// With `reset.from`.
    other: Option<Other>,
    /// For the log and the job's Events.
    pub note: String,
}

struct Other {
    checkpoint: Checkpoint,
    copies: Copies,
    /// Its newest commit is taken, and its job has not written out all that came before that.
    is_undrained: bool,
}

impl Restore {
    /// It only reads. `last` is the newest commit of the job's `own` checkpoint.
    pub async fn find(
        job: &Job,
        reset: &Reset,
        own: &Checkpoint,
        last: &Commit,
        troubles: &Troubles,
    ) -> Result<Option<Self>> {
        let (kept, other, what) = match (&reset.from, &reset.snapshot) {
            (None, None) => return Ok(None),
            (None, Some(name)) => (own.snapshot(last, name).await?, None, format!("the snapshot {name}")),
            (Some(path), name) => {
                let checkpoint = open(job, path, troubles).map_err(|error| error.within("reset.from"))?;
                let newest = checkpoint.load_any().await?.commit;
                let newest = newest.ok_or_else(|| refused!("reset.from: {path} holds no checkpoint; correct it"))?;
                let (mut kept, is_undrained, what) = match name {
                    Some(name) => {
                        (checkpoint.snapshot(&newest, name).await?, false, format!("the snapshot {name} of {path}"))
                    }
                    None => {
                        let log = checkpoint.list(layout::LOG).await;
                        let mut blocks = log.iter().filter_map(|file| layout::parse_block(layout::LOG, file));
                        let is_undrained =
                            newest.parts().next().is_some() || blocks.any(|block| !newest.has_consumed(&block));
                        (newest, is_undrained, format!("the last commit of {path}"))
                    }
                };
                let copies = kept.name_copies(last.number.max(1) + 1)?;
                (kept, Some(Other { checkpoint, copies, is_undrained }), what)
            }
        };
        let mut note = format!("the job goes on from {what}");
        if reset.snapshot.is_some() || last.batch > 0 {
            note += ", so any output that came after that is written again";
        }
        for source in job.spec.sources.iter().filter(|source| !source.connector.replays()) {
            note += &format!("; the source {} cannot be read again, so state lacks its records since", source.name);
        }
        Ok(Some(Self { kept, other, note }))
    }

    /// Brings another checkpoint's state into the job's `own`, of which `last` is the newest commit.
    pub async fn copy(&self, own: &Checkpoint, last: &mut Commit) -> Result<()> {
        let Some(Other { checkpoint, copies, is_undrained }) = &self.other else { return Ok(()) };
        if *is_undrained {
            return Err(refused!(
                "reset.from: {} holds records that its job has not written out; suspend that job, or name one of its \
                 snapshots",
                checkpoint.locate("")
            ));
        }
        // Files without a commit would be taken for a checkpoint that has lost it.
        if last.number == 0 {
            (last.number, last.epoch) = (1, 1);
            let empty = Commit { number: 1, epoch: 1, writer: random_id(), ..Commit::origin(last.identity.clone()) };
            if own.commit(&empty).await == Verdict::Superseded {
                return Err(unavailable!("another driver has taken it").about(Subject::Checkpoint));
            }
        }
        own.copy_state(checkpoint, copies).await
    }
}

/// It has the options of the job's own checkpoint, if both are in one kind of store.
fn open(job: &Job, path: &str, troubles: &Troubles) -> Result<Checkpoint> {
    let scheme = |location: &str| location.split_once("://").map(|(scheme, _)| scheme.to_owned());
    if scheme(path).is_none() && !Path::new(path).is_dir() {
        return Err(refused!("there is no folder {path}; correct it"));
    }
    let own = job.spec.checkpoint.clone().filter(|own| own.path.as_deref().and_then(scheme) == scheme(path));
    let store = store::open(path, &own.unwrap_or_default().options).map_err(Error::refused)?;
    Ok(Checkpoint::new(store, troubles.clone()))
}
