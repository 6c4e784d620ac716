//! Rows that are stored by time.
//!
//! - A pane is a span of time that lies wholly inside or outside any window, and is named by its end.
//! - A run is the files of one or more panes. The executor that made it keeps a copy, and the checkpoint has another.
//! - Runs are only ever added, merged and dropped whole. So they need no key groups, any executor can take one over, and
//!   nothing is held in memory between batches.
//!
//! `SELECT k, count(*) FROM a GROUP BY k`, in a window of 30 s that slides by 10 s, stores each batch's counts by `k`
//! in its pane of 10 s. The window that ends at 60 s adds up the panes 40, 50 and 60, and then drops 40.

mod adopt;
mod label;
mod merging;
mod partial;
mod split;
mod store;

pub use self::{
    adopt::rename_streams,
    label::Newest,
    partial::column,
    split::{ROWS_OF, WindowPlan, columns, is_nested, is_row_wise, varies_by_batch},
    store::{PaneCache, PaneRound, PaneStore},
};
