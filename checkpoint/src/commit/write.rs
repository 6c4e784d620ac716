//! The steps of writing one commit.

/// What the store is to do next. A request that fails is simply made again, except `Create`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Write the commit unless its number is taken.
    Create,
    /// Read the file of that number, and compare it with the commit.
    ReadBack,
    /// List the numbers of all commits.
    List,
    Delete(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    /// The number is taken, or the request failed, with whatever effect.
    Unsure,
    Read(Found),
    Listed(Vec<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Ours,
    Another,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Committed,
    /// Another driver has taken over. This one must not acknowledge, publish or delete.
    Superseded,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Ask(Request),
    End(Verdict),
}

/// A write is never given up: a lost request may land later, and must then find its own contents.
#[derive(Clone, Debug)]
pub struct CommitWrite {
    number: u64,
    step: Step,
}

impl CommitWrite {
    pub fn new(number: u64) -> Self {
        Self { number, step: Step::Ask(Request::Create) }
    }

    pub fn step(&self) -> &Step {
        &self.step
    }

    pub fn answer(&mut self, reply: Reply) {
        let Step::Ask(request) = &self.step else { return };
        self.step = match (request, reply) {
            // Creating the file is not enough: its number may have been used and cleaned up while we were paused.
            (Request::Create, Reply::Done) | (Request::ReadBack, Reply::Read(Found::Ours)) => Step::Ask(Request::List),
            (Request::Create, _) => Step::Ask(Request::ReadBack),
            (Request::ReadBack, Reply::Read(Found::Nothing)) => Step::Ask(Request::Create),
            (Request::ReadBack, Reply::Read(Found::Another)) => Step::End(Verdict::Superseded),
            (Request::List, Reply::Listed(numbers)) => self.after_listing(numbers),
            (Request::Delete(_), Reply::Done) => Step::End(Verdict::Committed),
            _ => return,
        };
    }

    fn after_listing(&self, mut numbers: Vec<u64>) -> Step {
        match numbers.iter().max() {
            Some(newest) if *newest > self.number => Step::End(Verdict::Superseded),
            Some(newest) if *newest == self.number => {
                // Older commits go before anything is published, so that losing the newest can never pass for an
                // earlier state, whose output would be doubled.
                numbers.retain(|number| *number < self.number);
                if numbers.is_empty() { Step::End(Verdict::Committed) } else { Step::Ask(Request::Delete(numbers)) }
            }
            _ => Step::Ask(Request::Create),
        }
    }
}
