//! Keeps one of librdkafka's clients supplied with tokens.
//!
//! rdkafka's callback cannot pass SASL extensions, and runs only while a client is polled, which one that waits for
//! metadata is not. So a thread sets them.

use std::{
    ffi::{CString, c_char},
    sync::Arc,
    time::Duration,
};

use rdkafka::{ClientContext, bindings as raw, client::Client};
use weir_protocol::Result;

use super::{Token, Tokens};

const INTERVAL: Duration = Duration::from_millis(500);

/// It ends with the `owner`.
pub(crate) fn supply_tokens<O: Send + Sync + 'static, C: ClientContext + 'static>(
    tokens: Option<Arc<Tokens>>,
    owner: &Arc<O>,
    client: fn(&O) -> &Client<C>,
) -> Result<()> {
    let Some(tokens) = tokens else { return Ok(()) };
    let owner = Arc::downgrade(owner);
    let supply = move || {
        let mut given = None;
        while owner.strong_count() > 0 {
            let token = tokens.get();
            if given.as_ref() != Some(&token)
                && let Some(owner) = owner.upgrade()
            {
                give(client(&owner), &token, &tokens);
            }
            given = Some(token);
            std::thread::sleep(INTERVAL);
        }
    };
    std::thread::Builder::new().name("kafka-tokens".to_owned()).spawn(supply)?;
    Ok(())
}

#[expect(unsafe_code, reason = "only librdkafka's own interface has these calls")]
fn give<C: ClientContext>(client: &Client<C>, token: &Result<Token>, tokens: &Tokens) {
    let text = |text: &str| CString::new(text).unwrap_or_default();
    let extensions = tokens.extensions.iter().flat_map(|(name, value)| [text(name), text(value)]);
    let extensions: Vec<CString> = extensions.collect();
    let mut pointers: Vec<*const c_char> = extensions.iter().map(|text| text.as_ptr()).collect();
    let mut refusal: [c_char; 256] = [0; 256];
    let client = client.native_ptr();
    // SAFETY: the client and the texts outlive the calls, and librdkafka copies the texts. It ends `refusal` with a zero.
    unsafe {
        let failure = match token {
            Ok(token) => {
                let code = raw::rd_kafka_oauthbearer_set_token(
                    client,
                    text(&token.text).as_ptr(),
                    token.expires.0,
                    c"weir".as_ptr(),
                    pointers.as_mut_ptr(),
                    pointers.len(),
                    refusal.as_mut_ptr(),
                    refusal.len(),
                );
                if code == raw::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                    return;
                }
                std::ffi::CStr::from_ptr(refusal.as_ptr()).to_owned()
            }
            Err(error) => text(&error.to_string()),
        };
        raw::rd_kafka_oauthbearer_set_token_failure(client, failure.as_ptr());
    }
}
