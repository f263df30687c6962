//! The parts of an AdmissionRequest that Berth reads.

use serde::Deserialize;

use crate::{Json, Problem, json::deserialize_opened};

/// An admission request. Its objects stay text until a decision reads them.
#[derive(Debug, Deserialize)]
#[serde(from = "AdmissionRequest<'a>", bound = "'de: 'a")]
pub struct Request<'a> {
    /// The object's type.
    pub kind: GroupKind,
    /// What is being done to it.
    pub operation: Operation,
    /// Such as `status` or `scale`.
    pub sub_resource: Option<String>,
    /// The object's namespace.
    pub namespace: Option<String>,
    /// The requester.
    pub user_info: Option<User>,
    /// The incoming object.
    pub object: Option<Json<'a>>,
    /// The stored object, on an update.
    pub old_object: Option<Json<'a>>,
}

/// The parts of an AdmissionRequest that say where it comes from.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct RequestOrigin {
    uid: Option<String>,
    options: Option<Options>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

/// A [`Request`] and its [`RequestOrigin`], read in one scan.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an AdmissionRequest")]
pub struct AdmissionRequest<'a> {
    kind: GroupKind,
    operation: Operation,
    sub_resource: Option<String>,
    namespace: Option<String>,
    user_info: Option<User>,
    #[serde(borrow, default, deserialize_with = "deserialize_opened")]
    object: Option<Json<'a>>,
    #[serde(borrow, default, deserialize_with = "deserialize_opened")]
    old_object: Option<Json<'a>>,
    uid: Option<Json<'a>>,
    options: Option<Json<'a>>,
}

impl AdmissionRequest<'_> {
    /// An unreadable part counts as absent, since few decisions depend on the origin.
    pub fn origin(&self) -> RequestOrigin {
        RequestOrigin {
            uid: self.uid.as_ref().and_then(|uid| uid.parse().ok()),
            options: self.options.as_ref().and_then(|options| options.parse().ok()),
        }
    }
}

impl<'a> From<AdmissionRequest<'a>> for Request<'a> {
    fn from(request: AdmissionRequest<'a>) -> Self {
        let AdmissionRequest { kind, operation, sub_resource, namespace, user_info, object, old_object, .. } = request;
        Self { kind, operation, sub_resource, namespace, user_info, object, old_object }
    }
}

impl RequestOrigin {
    pub(super) fn field_manager(&self) -> Option<&str> {
        self.options.as_ref().and_then(|options| options.field_manager.as_deref())
    }

    /// The audit scanner gives its request the UID of the stored object.
    pub(super) fn has_uid_of(&self, object: &mut Json<'_>) -> Result<bool, Problem> {
        let Some(uid) = self.uid.as_ref().filter(|uid| !uid.is_empty()) else { return Ok(false) };
        Ok(object.get::<String>(&["metadata", "uid"])?.as_ref() == Some(uid))
    }
}

/// A kind and its API group.
#[derive(Debug, Deserialize)]
#[serde(expecting = "a group, version and kind")]
pub struct GroupKind {
    /// Empty for the core group.
    #[serde(default)]
    pub group: String,
    /// Such as `Pod`.
    pub kind: String,
}

/// The verb of a request.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    /// A new object.
    Create,
    /// A change to a stored object.
    Update,
    /// DELETE or CONNECT.
    #[serde(rename = "DELETE", alias = "CONNECT")]
    Other,
}

/// Who sent a request.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, expecting = "a user")]
pub struct User {
    /// The authenticated name.
    pub username: String,
    /// The user's groups.
    pub groups: Option<Vec<String>>,
}
