//! Asks for topics' ids. rdkafka has no safe call for it, and offsets alone cannot show that a topic was made anew.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char},
    time::Duration,
};

use rdkafka::{
    bindings as raw,
    consumer::{BaseConsumer, Consumer},
};

use crate::Diagnosis;

/// A topic is left out if the broker does not answer, or is too old to have ids.
#[expect(unsafe_code, reason = "only librdkafka's own interface has this call")]
pub fn topic_ids(consumer: &BaseConsumer<Diagnosis>, topics: &[String], timeout: Duration) -> BTreeMap<String, String> {
    let names: Vec<CString> = topics.iter().filter_map(|topic| CString::new(topic.as_str()).ok()).collect();
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    let client = consumer.client().native_ptr();
    let mut ids = BTreeMap::new();
    // SAFETY: the client and the names outlive the block, and librdkafka copies the names. What an event lends is read
    // before the event is destroyed, and each object that is made here is destroyed once.
    unsafe {
        let queue = raw::rd_kafka_queue_new(client);
        let wanted = raw::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        raw::rd_kafka_DescribeTopics(client, wanted, std::ptr::null(), queue);
        raw::rd_kafka_TopicCollection_destroy(wanted);
        let event = raw::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        if !event.is_null() {
            let result = raw::rd_kafka_event_DescribeTopics_result(event);
            let mut count = 0;
            let is_answer = !result.is_null()
                && raw::rd_kafka_event_error(event) == raw::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
            let found = if is_answer {
                raw::rd_kafka_DescribeTopics_result_topics(result, &mut count)
            } else {
                std::ptr::null_mut()
            };
            for index in 0..count {
                let topic = *found.add(index);
                let name = raw::rd_kafka_TopicDescription_name(topic);
                let id = raw::rd_kafka_TopicDescription_topic_id(topic);
                let bits =
                    (raw::rd_kafka_Uuid_most_significant_bits(id), raw::rd_kafka_Uuid_least_significant_bits(id));
                if !name.is_null() && raw::rd_kafka_TopicDescription_error(topic).is_null() && bits != (0, 0) {
                    ids.insert(
                        CStr::from_ptr(name).to_string_lossy().into_owned(),
                        format!("{:016x}{:016x}", bits.0, bits.1),
                    );
                }
            }
            raw::rd_kafka_event_destroy(event);
        }
        raw::rd_kafka_queue_destroy(queue);
    }
    ids
}
