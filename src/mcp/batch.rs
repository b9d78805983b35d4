//! JSON-RPC batches, which protocol 2025-03-26 demands and no other version has.

use std::collections::HashSet;

use rmcp::model::{ClientJsonRpcMessage, ProtocolVersion, RequestId, ServerJsonRpcMessage};
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::MAX_MESSAGE_BYTES;
use super::framing::{self, Frame};

pub const VERSION: ProtocolVersion = ProtocolVersion::V_2025_03_26;
const MAX_MEMBERS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error("only protocol 2025-03-26 has batches; send one message at a time")]
    WrongVersion,
    #[error("a batch is a JSON array of 1 to {MAX_MEMBERS} messages")]
    BadSize,
}

/// The text of each member. It stops reading at the first that is one too many.
pub fn members(json: &[u8]) -> Result<Vec<&str>, BatchError> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<&'de str>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a batch")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some(member) = items.next_element::<&RawValue>()? {
                if members.len() == MAX_MEMBERS {
                    return Err(A::Error::invalid_length(MAX_MEMBERS + 1, &self));
                }
                members.push(member.get());
            }
            Ok(members)
        }
    }
    let members = serde_json::Deserializer::from_slice(json).deserialize_seq(Members);
    let members = members
        .ok()
        .filter(|members| !members.is_empty() && framing::check_weight(json).is_ok());
    members.ok_or(BatchError::BadSize)
}

/// An array of responses that is ready to go out.
pub type Responses = Vec<Box<RawValue>>;

/// Gathers the responses to the batches that are under way on one stream.
#[derive(Default)]
pub struct OpenBatches(Vec<OpenBatch>);

#[derive(Default)]
struct OpenBatch {
    awaited: HashSet<RequestId>,
    responses: Responses,
    bytes: usize,
}

impl OpenBatch {
    /// Returns the earlier responses if they must go first, since one message could not hold all.
    fn add(&mut self, response: &ServerJsonRpcMessage) -> serde_json::Result<Option<Responses>> {
        let response = serde_json::value::to_raw_value(response)?;
        let size = response.get().len() + 1;
        let is_full = !self.responses.is_empty() && self.bytes + size >= MAX_MESSAGE_BYTES;
        let earlier = is_full.then(|| {
            self.bytes = 0;
            std::mem::take(&mut self.responses)
        });
        self.bytes += size;
        self.responses.push(response);
        Ok(earlier)
    }
}

impl OpenBatches {
    /// Returns the batch's messages, to be served like any others.
    pub fn open(&mut self, json: &str) -> Result<Vec<ClientJsonRpcMessage>, BatchError> {
        let mut batch = OpenBatch::default();
        let mut messages = Vec::new();
        for member in members(json.as_bytes())? {
            match framing::parse_message(member) {
                Frame::Message(message) => {
                    if let ClientJsonRpcMessage::Request(request) = &message {
                        batch.awaited.insert(request.id.clone());
                    }
                    messages.push(message);
                }
                Frame::Invalid(error) => batch
                    .responses
                    .extend(serde_json::value::to_raw_value(&error)),
                Frame::Batch(_) | Frame::Ignored => {}
            }
        }
        self.0.push(batch);
        Ok(messages)
    }

    /// `None` if the message answers no batch. Otherwise it is kept, and what must go out first to
    /// make room for it is returned.
    pub fn claim(
        &mut self,
        message: &ServerJsonRpcMessage,
    ) -> Option<serde_json::Result<Option<Responses>>> {
        let id = match message {
            ServerJsonRpcMessage::Response(response) => &response.id,
            ServerJsonRpcMessage::Error(error) => error.id.as_ref()?,
            _ => return None,
        };
        let batch = self.0.iter_mut().find(|batch| batch.awaited.contains(id))?;
        batch.awaited.remove(id);
        Some(batch.add(message))
    }

    /// A request that is cancelled gets no response.
    pub fn forget(&mut self, id: &RequestId) {
        self.0
            .iter_mut()
            .for_each(|batch| drop(batch.awaited.take(id)));
    }

    /// The responses of each batch that awaits no more.
    pub fn take_complete(&mut self) -> impl Iterator<Item = Responses> {
        let complete = self.0.extract_if(.., |batch| batch.awaited.is_empty());
        complete
            .map(|batch| batch.responses)
            .filter(|responses| !responses.is_empty())
    }
}
