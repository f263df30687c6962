//! The rollout planner, without a cluster.

mod canary;
mod limits;
mod rolling;
mod simulation;
mod world;
