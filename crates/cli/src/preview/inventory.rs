//! Sorting manifests into what is previewed and what answers the policy's lookups.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{Context, Result};
use berth_rules::{
    Cluster, Facts, Labels, Lookup,
    fit::Node,
    printable, servicelb,
    workload::{self, DAEMON_SET, Workload},
};
use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};

use crate::{
    input::{Manifest, typed},
    output::some_of,
};

/// The API server sets this label on every Namespace.
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Default)]
pub struct Inventory<'m> {
    pub subjects: Vec<Subject<'m>>,
    pub nodes: BTreeMap<String, Node>,
    facts: BTreeMap<Lookup, Facts>,
    /// Objects that only look like workloads.
    strangers: Vec<&'m Manifest>,
    /// Namespaces that were looked up, and are not among the manifests.
    assumed: RefCell<BTreeSet<String>>,
}

/// An object that the policy has something to say about.
pub struct Subject<'m> {
    pub manifest: &'m Manifest,
    pub shape: Shape,
    pub namespace: String,
    pub name: String,
    controller: Option<OwnerReference>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// `is_stored` if it came out of a cluster.
    Pod {
        is_stored: bool,
    },
    Service,
    Workload(&'static Workload),
}

impl Shape {
    pub fn is_daemon_set(self) -> bool {
        self == Self::Workload(&DAEMON_SET)
    }
}

impl<'m> Inventory<'m> {
    pub fn of(manifests: &'m [Manifest], default_namespace: &str) -> Result<Self> {
        let mut inventory = Self::default();
        for manifest in manifests {
            inventory.add(manifest, default_namespace)?;
        }
        inventory.drop_offspring();
        Ok(inventory)
    }

    fn add(&mut self, manifest: &'m Manifest, default_namespace: &str) -> Result<()> {
        const CORE_KINDS: [&str; 4] = ["Pod", "Service", "Namespace", "Node"];
        let workload = workload::find(&manifest.group, &manifest.kind);
        if workload.is_none() && !CORE_KINDS.iter().any(|kind| manifest.is_core(kind)) {
            let mut pod_kinds = workload::ALL.iter().map(|it| it.kind).chain(["Pod"]);
            self.strangers.extend(pod_kinds.any(|kind| kind.eq_ignore_ascii_case(&manifest.kind)).then_some(manifest));
            return Ok(());
        }
        let metadata: ObjectMeta = manifest.read(|object| typed(&object, &["metadata"]))?;
        let controller = metadata.owner_references.into_iter().flatten().find(|it| it.controller == Some(true));
        let name = metadata.name.or(metadata.generate_name);
        let name = name.with_context(|| format!("{}: metadata.name: is missing", manifest.place()))?;
        let namespace = metadata.namespace.filter(|it| !it.is_empty()).unwrap_or_else(|| default_namespace.to_owned());
        let (labels, annotations) = (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());

        let shape = match (workload, manifest.kind.as_str()) {
            (Some(workload), _) => Shape::Workload(workload),
            (None, "Namespace") => {
                self.facts.insert(Lookup::Namespace(name.clone()), namespace_facts(&name, labels, annotations));
                return Ok(());
            }
            (None, "Node") => {
                let node = Node::from(manifest.parse::<core::Node>()?);
                self.facts
                    .insert(Lookup::Node(name.clone()), Facts { labels, annotations, taints: node.taints.clone() });
                self.nodes.insert(name, node);
                return Ok(());
            }
            (None, "Service") => {
                let asks_for_tolerations = annotations.contains_key(servicelb::TOLERATIONS);
                let lookup = Lookup::Service { namespace: namespace.clone(), name: name.clone() };
                self.facts.insert(lookup, Facts { labels, annotations, ..Facts::default() });
                if !asks_for_tolerations {
                    return Ok(());
                }
                Shape::Service
            }
            (None, _) => {
                let is_stored = metadata.uid.is_some();
                // The policy leaves the pods of the DaemonSet controller and of kubelets alone.
                if is_stored && controller.as_ref().is_some_and(|it| [DAEMON_SET.kind, "Node"].contains(&&*it.kind)) {
                    return Ok(());
                }
                Shape::Pod { is_stored }
            }
        };
        self.subjects.push(Subject { manifest, shape, namespace, name, controller });
        Ok(())
    }

    /// A Deployment speaks for its ReplicaSets and their pods.
    fn drop_offspring(&mut self) {
        let workloads = self.subjects.iter().filter(|it| matches!(it.shape, Shape::Workload(_)));
        let parents: BTreeSet<[String; 3]> =
            workloads.map(|it| [&it.namespace, &it.manifest.kind, &it.name].map(String::clone)).collect();
        self.subjects.retain(|it| match &it.controller {
            Some(owner) if !it.shape.is_daemon_set() => {
                !parents.contains(&[&it.namespace, &owner.kind, &owner.name].map(String::clone))
            }
            _ => true,
        });
    }

    /// What was left out or assumed, in the lookups so far.
    pub fn warnings(&self) -> Vec<String> {
        let stranger = |it: &&Manifest| {
            format!("{} of the API group \"{}\" is no built-in workload: skipped", it.place(), printable(&it.group))
        };
        let mut warnings: Vec<String> = self.strangers.iter().map(stranger).collect();
        let assumed = Vec::from_iter(self.assumed.borrow().iter().cloned());
        if !assumed.is_empty() {
            warnings.push(format!(
                "no Namespace was given for {}: assuming no labels or annotations; add it with -f",
                some_of(&assumed)
            ));
        }
        warnings
    }
}

impl Cluster for Inventory<'_> {
    fn get(&self, lookup: &Lookup) -> Result<Option<Facts>, String> {
        Ok(match (self.facts.get(lookup), lookup) {
            (None, Lookup::Namespace(name)) => {
                self.assumed.borrow_mut().insert(name.clone());
                Some(namespace_facts(name, Labels::new(), Labels::new()))
            }
            (facts, _) => facts.cloned(),
        })
    }
}

fn namespace_facts(name: &str, mut labels: Labels, annotations: Labels) -> Facts {
    labels.insert(NAMESPACE_NAME_LABEL.to_owned(), name.to_owned());
    Facts { labels, annotations, ..Facts::default() }
}
