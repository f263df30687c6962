//! Two leaders, Kubernetes and bad luck take turns in a seeded order, and every deletion is checked.
//!
//! The leaders follow the controller's protocol one request at a time, so anything can happen between two requests.
//! They crash, their writes fail or succeed unheard, and their node caches lag.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use berth_api::rollout::{Phase, Reservation};
use berth_controller::rollout::Plan;
use berth_rules::fit::Node;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::world::{World, name, spec};

const SCHEDULES: u64 = 10_000;
const CHAOTIC_TURNS: usize = 250;
const CALM_ROUNDS: usize = 200;
const MAX_NODES: usize = 9;

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    ReadGate,
    ReadDaemonSet,
    Planned(Box<Plan>),
    Stored(Vec<Reservation>),
    Deleting(VecDeque<Reservation>),
}

struct Leader {
    stage: Stage,
    /// What it has read so far.
    seen: World,
    gate_version: u64,
    /// Its node cache, and the turn that the cache dates from.
    cache: (Vec<Rc<Node>>, usize),
    /// The turns that its plan's nodes and pods date from.
    nodes_at: usize,
    pods_at: usize,
}

struct Simulation {
    random: StdRng,
    world: World,
    gate_version: u64,
    turn: usize,
    /// For each node, the last turns at which bad luck struck the node itself, and its pod.
    node_struck_at: [usize; MAX_NODES],
    pod_struck_at: [usize; MAX_NODES],
    /// Whether the planner is told that every pod is Ready.
    has_old_bug: bool,
    ready_deletions: usize,
}

type Outcome = Result<(), String>;

impl Simulation {
    fn new(seed: u64, has_old_bug: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut pick = |choices: &[&'static str]| choices[random.random_range(..choices.len())];
        let strategy = format!(
            "{{onFailure: {}, strategy: {{canary: {}, rollingUpdate: {{maxUnavailable: {}, maxPodSchedulerFailure: {}, \
             slowStartAdditiveIncrease: {}}}}}}}",
            pick(&["Halt", "Revert"]),
            pick(&["null", "null", "{duration: 20s}", "{replicas: 2, duration: 5s}"]),
            pick(&["1", "1", "2", "3", "30%"]),
            pick(&["0", "1"]),
            pick(&["1", "100%"]),
        );
        let mut world = World::settled(random.random_range(4..MAX_NODES - 1), spec(&strategy));
        world.daemon_set().min_ready = Duration::from_secs(random.random_range(0..2) * 5);
        let (node_struck_at, pod_struck_at) = Default::default();
        Self { random, world, gate_version: 0, turn: 0, node_struck_at, pod_struck_at, has_old_bug, ready_deletions: 0 }
    }

    fn run(&mut self) -> Outcome {
        let mut leaders = [(); 2].map(|()| Leader {
            stage: Stage::Idle,
            seen: self.world.clone(),
            gate_version: 0,
            cache: (self.world.nodes.clone(), 1),
            nodes_at: 0,
            pods_at: 0,
        });
        self.release();
        for turn in 1..=CHAOTIC_TURNS {
            self.turn = turn;
            let node = self.world.nodes[self.random.random_range(..self.world.nodes.len())].name[1..].parse().unwrap();
            match self.random.random_range(0..100) {
                0..35 => self.lead(&mut leaders[0])?,
                35..50 => self.lead(&mut leaders[1])?,
                50..88 => self.run_kubernetes(node),
                88..94 => self.world.wait(self.random.random_range(1..20)),
                _ => self.strike(node),
            }
        }
        self.finish()
    }

    fn release(&mut self) {
        let hash = ["v1", "v2", "v3", "v4", "v5", "never-ready", "crashing"][self.random.random_range(0..7)];
        if self.world.revision().hash != hash {
            self.world.release(hash);
        }
    }

    fn strike(&mut self, node: usize) {
        let world = &mut self.world;
        let luck = self.random.random_range(0..9);
        match luck {
            0 | 1 => return self.release(),
            2 => world.set_ready(node, false),
            3 => world.edit(node, |pod| pod.is_terminating = true),
            4 => return world.edit(node, |_| {}),
            5 => {
                let is_alive = world.node(node).ready;
                world.set_alive(node, !is_alive);
            }
            6 => world.set_taint(node, "other", self.random.random()),
            7 if world.nodes.len() > 3 => {
                world.nodes.retain(|it| it.name != name(node));
                world.remove(node);
            }
            _ => {
                let Some(new) = (0..MAX_NODES).find(|new| name(*new) > world.nodes.last().unwrap().name) else {
                    return;
                };
                world.add_node(new);
                self.node_struck_at[new] = self.turn;
                return;
            }
        }
        (if luck < 5 { &mut self.pod_struck_at } else { &mut self.node_struck_at })[node] = self.turn;
    }

    /// The next thing that the DaemonSet controller or the kubelet would do on one node.
    fn run_kubernetes(&mut self, node: usize) {
        let world = &mut self.world;
        let Node { ready: is_alive, taints, .. } = world.node(node).clone();
        match world.pod(node).cloned() {
            None if taints.is_empty() => world.create(node),
            None => {}
            Some(_) if !is_alive => {}
            Some(pod) if pod.is_terminating => world.remove(node),
            Some(pod) if pod.revision == "crashing" && pod.is_started => {
                world.set_ready(node, false);
                world.restart(node, pod.restarts + 2);
                self.pod_struck_at[node] = self.turn;
            }
            Some(pod) if pod.ready_since.is_none() => world.set_ready(node, pod.revision != "never-ready"),
            Some(_) => {}
        }
    }

    /// One request of one leader.
    fn lead(&mut self, leader: &mut Leader) -> Outcome {
        if self.random.random_ratio(1, 4) {
            leader.cache = (self.world.nodes.clone(), self.turn);
        }
        let (world, is_unlucky) = (&mut self.world, self.random.random_ratio(1, 15));
        let is_same_template = |seen: &World, world: &World| seen.revision() == world.revision();
        leader.stage = match std::mem::take(&mut leader.stage) {
            _ if is_unlucky => Stage::Idle,
            Stage::Idle => {
                (leader.seen.status, leader.seen.now) = (world.status.clone(), world.now);
                leader.gate_version = self.gate_version;
                Stage::ReadGate
            }
            Stage::ReadGate => {
                leader.seen.fleet.daemon_set = world.fleet.daemon_set.clone();
                leader.seen.fleet.revisions = world.fleet.revisions.clone();
                Stage::ReadDaemonSet
            }
            Stage::ReadDaemonSet => self.plan(leader).map_or(Stage::Idle, |plan| Stage::Planned(plan.into())),
            // An unchanged status is not written, so nothing checks its version.
            Stage::Planned(plan) if plan.status == leader.seen.status && plan.revert.is_none() => {
                Stage::Stored(plan.deletions)
            }
            Stage::Planned(plan) if leader.gate_version == self.gate_version => {
                (world.status, self.gate_version) = (plan.status, self.gate_version + 1);
                if plan.revert.is_some() && is_same_template(&leader.seen, world) {
                    world.release(&world.status.last_good.clone().unwrap().revision);
                }
                Stage::Stored(plan.deletions)
            }
            Stage::Stored(deletions) if is_same_template(&leader.seen, world) => Stage::Deleting(deletions.into()),
            Stage::Deleting(mut deletions) => match deletions.pop_front() {
                Some(deletion) => self.delete(&deletion, leader).map(|()| Stage::Deleting(deletions))?,
                None => Stage::Idle,
            },
            Stage::Planned(_) | Stage::Stored(_) => Stage::Idle,
        };
        Ok(())
    }

    fn plan(&self, leader: &mut Leader) -> Option<Plan> {
        let seen = &mut leader.seen;
        (seen.fleet.pods, leader.pods_at) = (self.world.fleet.pods.clone(), self.turn);
        (seen.nodes, leader.nodes_at) = leader.cache.clone();
        if self.has_old_bug {
            seen.fleet
                .pods
                .iter_mut()
                .map(Rc::make_mut)
                .for_each(|pod| pod.ready_since = pod.ready_since.or(Some(pod.created)));
        }
        let plan = seen.plan();
        let find = |nodes: &[Rc<Node>], name: &str| nodes.iter().find(|node| node.name == name).cloned();
        let is_confirmed = |it: &Reservation| find(&seen.nodes, &it.node) == find(&self.world.nodes, &it.node);
        plan.deletions.iter().all(is_confirmed).then_some(plan)
    }

    fn delete(&mut self, deletion: &Reservation, leader: &Leader) -> Outcome {
        let Some(victim) = self.world.delete(deletion) else { return Ok(()) };
        let world = &self.world;
        let is_open = world.nodes.iter().any(|node| node.name == deletion.node && node.taints.is_empty());
        if !is_open && self.node_struck_at[victim] < leader.pods_at {
            return Err(format!("deleted the pod on {}, where no replacement comes", deletion.node));
        }
        if world.pod(victim).unwrap().ready_since.is_none() {
            return Ok(());
        }
        self.ready_deletions += 1;

        // No gate can know of what struck after it last looked.
        let is_known =
            |index: usize| self.node_struck_at[index] < leader.nodes_at && self.pod_struck_at[index] < leader.pods_at;
        let is_desired = |node: &&Rc<Node>| node.taints.iter().all(|taint| taint.key != "other");
        let min_ready = world.fleet.daemon_set.as_ref().unwrap().min_ready;
        let (mut down, mut dead) = (0, 0);
        for node in world.nodes.iter().filter(is_desired) {
            let index = node.name[1..].parse().unwrap();
            let since = world.pod(index).filter(|pod| !pod.is_terminating).and_then(|pod| pod.ready_since);
            let is_available = since.is_some_and(|since| min_ready.is_zero() || since + min_ready < world.now);
            // Kubernetes wants no pod on a dead node that has none.
            let is_down = is_known(index) && !is_available && (node.ready || world.pod(index).is_some());
            down += usize::from(is_down);
            dead += usize::from(is_down && !node.ready);
        }
        let size =
            [&world.nodes, &leader.seen.nodes].map(|nodes| nodes.iter().filter(is_desired).count()).into_iter().max();
        let rolling = &world.spec.strategy.rolling_update;
        let limit = rolling.max_unavailable.of(size.unwrap()) + dead.min(rolling.max_pod_scheduler_failure.of(0));
        if down > limit { Err(format!("{down} nodes are down, and the limit is {limit}")) } else { Ok(()) }
    }

    /// Luck turns, and a healthy revision must get through whatever was left behind.
    fn finish(&mut self) -> Outcome {
        let nodes: Vec<usize> = self.world.nodes.iter().map(|node| node.name[1..].parse().unwrap()).collect();
        let hash = self.world.revision().hash.clone();
        let needs_fix = !hash.starts_with('v') || self.random.random();
        let mut excuses =
            if needs_fix { self.world.spec.strategy.rolling_update.max_pod_scheduler_failure.of(0) } else { 0 };
        for &node in &nodes {
            self.world.set_taint(node, "other", false);
            if !self.world.node(node).ready && excuses > 0 {
                excuses -= 1;
            } else {
                self.world.set_alive(node, true);
            }
        }
        if needs_fix {
            self.world.release("fixed");
        }
        for _ in 0..CALM_ROUNDS {
            self.world.step();
            nodes.iter().chain(&nodes).chain(&nodes).for_each(|node| self.run_kubernetes(*node));
            self.world.wait(10);
            let (world, hash) = (&self.world, &self.world.revision().hash);
            let is_done = |node: &Rc<Node>| {
                !node.ready
                    || world
                        .fleet
                        .pods
                        .iter()
                        .any(|pod| pod.node == node.name && pod.revision == *hash && pod.ready_since.is_some())
            };
            if world.status.phase == Some(Phase::Complete) && world.nodes.iter().all(is_done) {
                return Ok(());
            }
        }
        Err(format!("a healthy release did not finish: {:#?}", self.world.status))
    }
}

#[test]
fn no_schedule_breaks_the_invariant_and_a_healthy_release_always_finishes() {
    let mut ready_deletions = 0;
    for seed in 0..SCHEDULES {
        let mut simulation = Simulation::new(seed, false);
        simulation.run().unwrap_or_else(|fault| panic!("seed {seed}, turn {}: {fault}", simulation.turn));
        ready_deletions += simulation.ready_deletions as u64;
    }
    assert!(ready_deletions > SCHEDULES, "only {ready_deletions} deletions were checked");
}

#[test]
fn the_simulation_catches_a_planner_that_counts_unready_pods_as_available() {
    let faults = (0..200).filter_map(|seed| Simulation::new(seed, true).run().err());
    assert!(faults.filter(|fault| fault.contains("nodes are down")).count() >= 20);
}
