//! A waPC host for development, on the crates that Kubewarden uses.
//!
//! As there, each call gets a fresh instance, and the patch is the difference between the object and the module's.

pub mod lookup;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::{Value, json};
use wapc::WapcHost;
use wasmtime::{Cache, CacheConfig, Config, Engine, Module};
use wasmtime_provider::{WasmtimeEngineProviderBuilder, WasmtimeEngineProviderPre};

pub use lookup::{GetResource, Resolver};

/// A compiled policy.
pub struct Policy {
    module: Module,
    linked: WasmtimeEngineProviderPre,
}

/// What a policy's `validate` returns.
#[derive(Debug, Deserialize)]
pub struct Reply {
    pub accepted: bool,
    pub message: Option<String>,
    pub code: Option<u16>,
    pub mutated_object: Option<Value>,
    pub warnings: Option<Vec<String>>,
}

impl Policy {
    /// Compiles the module at `path`, through wasmtime's cache.
    pub fn load(path: &Path) -> Result<Self> {
        Self::compile(path, &mut Config::new())
    }

    /// As [`Self::load`], but a call traps if the module's memory would grow past `mib`.
    pub fn load_capped(path: &Path, mib: u64) -> Result<Self> {
        Self::compile(path, Config::new().memory_reservation(mib << 20).memory_may_move(false))
    }

    fn compile(path: &Path, config: &mut Config) -> Result<Self> {
        let engine = Engine::new(config.cache(Some(Cache::new(CacheConfig::new())?)))?;
        let module =
            Module::from_file(&engine, path).map_err(|error| anyhow!("loading {}: {error:#}", path.display()))?;
        let linked = WasmtimeEngineProviderBuilder::new().engine(engine).module(module.clone()).build_pre()?;
        Ok(Self { module, linked })
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Calls a guest function on a fresh instance. A trap is an error.
    pub fn call(&self, function: &str, payload: &[u8], resolver: Arc<dyn Resolver>) -> Result<Vec<u8>> {
        let host_call = move |_, binding: &str, namespace: &str, operation: &str, payload: &[u8]| {
            Ok(lookup::answer(&*resolver, [binding, namespace, operation], payload)?)
        };
        let instance = WapcHost::new(Box::new(self.linked.rehydrate(None)?), Some(Box::new(host_call)))?;
        Ok(instance.call(function, payload)?)
    }

    /// The inner error is the policy's reason for refusing the settings.
    pub fn validate_settings(&self, settings: &Value) -> Result<Result<(), String>> {
        let reply = self.call("validate_settings", &serde_json::to_vec(settings)?, lookup::denied())?;
        let reply: Value = serde_json::from_slice(&reply)?;
        Ok(if reply["valid"] == true { Ok(()) } else { Err(reply["message"].as_str().unwrap_or_default().to_owned()) })
    }

    pub fn validate(&self, request: &Value, settings: &Value, resolver: Arc<dyn Resolver>) -> Result<Reply> {
        let payload = serde_json::to_vec(&json!({"request": request, "settings": settings}))?;
        serde_json::from_slice(&self.call("validate", &payload, resolver)?).context("the policy's reply is malformed")
    }

    /// The AdmissionResponse to `request`. As in Kubewarden, a policy that fails denies with code 500.
    pub fn review(&self, request: &Value, settings: &Value, resolver: Arc<dyn Resolver>) -> Value {
        let reply = self.validate(request, settings, resolver).unwrap_or_else(|error| Reply {
            accepted: false,
            message: Some(format!("internal server error: {error:#}")),
            code: Some(500),
            mutated_object: None,
            warnings: None,
        });
        let mut response = json!({"uid": request["uid"], "allowed": reply.accepted, "auditAnnotations": null, "warnings": reply.warnings});
        let patch = reply.mutated_object.map(|mutated| json_patch::diff(&request["object"], &mutated));
        if let Some(patch) = patch.filter(|patch| !patch.is_empty()) {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
        }
        if reply.message.is_some() || reply.code.is_some() {
            response["status"] = json!({"message": reply.message, "code": reply.code});
        }
        response
    }
}
