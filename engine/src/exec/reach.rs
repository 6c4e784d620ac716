//! Finds the reader that is to blame when a connection between readers has failed.

use futures::future::join_all;
use weir_protocol::{Error, Subject, disconnected};

use super::{Round, task::ReachPeers};

impl Round<'_> {
    /// Has every executor call all the others. Where all get through, the connection has only been reset.
    pub(super) async fn blame_reader(&self, error: Error) -> Error {
        let peers = self.peers();
        let calls = peers.iter().map(|peer| self.perform(peer, ReachPeers { peers: peers.to_vec() }));
        let answers = join_all(calls.collect::<Vec<_>>()).await;
        let missed: Vec<Vec<usize>> = answers.into_iter().map(Result::unwrap_or_default).collect();
        match most_cut_off(&missed) {
            Some(place) => disconnected!("it and other readers cannot reach each other")
                .about(Subject::Reader(peers[place].reader.clone())),
            None => error,
        }
    }
}

/// `missed` has, for each reader, those that it could not call. Between equals, the one that was called is to blame.
fn most_cut_off(missed: &[Vec<usize>]) -> Option<usize> {
    let failures = |reader: &usize| {
        let inward = missed.iter().filter(|missed| missed.contains(reader)).count();
        (inward + missed[*reader].len(), inward)
    };
    (0..missed.len()).max_by_key(failures).filter(|reader| failures(reader).0 > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_is_to_blame_whether_it_cannot_call_or_be_called() {
        assert_eq!(most_cut_off(&[vec![], vec![], vec![]]), None);
        assert_eq!(most_cut_off(&[vec![1], vec![], vec![1]]), Some(1));
        assert_eq!(most_cut_off(&[vec![1, 2], vec![], vec![]]), Some(0));
        assert_eq!(most_cut_off(&[vec![], vec![0]]), Some(0));
    }
}
