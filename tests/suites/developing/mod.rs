//! The commands with which a job is written: `init`, `preview`, `test` and `state`, and what they say of mistakes.

mod cases;
mod init;
mod mistakes;
mod preview;
mod state;
pub mod with_python;

use serde_json::{Value, json};

use crate::support::process::{Ended, Project};

/// Makes what `weir init` prints the project's job, and returns that with its notes.
#[track_caller]
pub fn init(project: &Project, arguments: &[&str]) -> Ended {
    let ended = project.weir(&[&["init"], arguments].concat()).expect(0);
    project.write("job.yaml", &ended.stdout);
    ended
}

/// All the rows of the job's last step, or else of its source.
#[track_caller]
pub fn preview(project: &Project) -> Vec<Value> {
    project.weir(&["preview", "job.yaml", "--json", "--limit", "1000000", "--for", "3m"]).expect(0).rows()
}

fn blank() -> Project {
    Project::new(json!({}))
}

fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(Value::to_string);
    rows
}
