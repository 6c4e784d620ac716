//! The partitions that a producer writes to, of any number of topics, and their leaders.

use std::collections::HashMap;

use super::Cluster;

/// Others know a partition by its place here, which never changes.
#[derive(Default)]
pub(super) struct Routes {
    partitions: Vec<Route>,
    topics: HashMap<String, Topic>,
}

pub(super) struct Route {
    pub topic: String,
    pub number: i32,
    /// `None` once the topic has been made anew with fewer partitions.
    pub leader: Option<String>,
}

#[derive(Default)]
struct Topic {
    places: Vec<usize>,
    /// How many partitions it has. `None` until it is looked up again.
    count: Option<usize>,
}

impl Routes {
    pub fn len(&self) -> usize {
        self.partitions.len()
    }

    pub fn get(&self, place: usize) -> &Route {
        &self.partitions[place]
    }

    /// The places of its partitions, in order. There are none if it has to be looked up.
    pub fn of_topic(&self, topic: &str) -> &[usize] {
        self.topics.get(topic).map_or(&[], |topic| &topic.places[..topic.count.unwrap_or(0)])
    }

    pub fn expire(&mut self) {
        self.topics.values_mut().for_each(|topic| topic.count = None);
    }

    pub fn learn(&mut self, cluster: &Cluster) {
        for (name, leaders) in &cluster.leaders {
            let topic = self.topics.entry(name.clone()).or_default();
            for number in topic.places.len()..leaders.len() {
                topic.places.push(self.partitions.len());
                self.partitions.push(Route { topic: name.clone(), number: number as i32, leader: None });
            }
            for (number, place) in topic.places.iter().enumerate() {
                self.partitions[*place].leader = leaders.get(number).map(|leader| leader.address.clone());
            }
            topic.count = Some(leaders.len());
        }
    }
}
