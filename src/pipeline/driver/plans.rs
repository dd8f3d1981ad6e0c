//! Changes the graph between two batches, once the sources that a reload replaces have ended.

use std::collections::BTreeMap;

use serde_json::Value;
use tokio::sync::mpsc;

use super::{Announcement, Driver};
use crate::pipeline::Component;
use crate::pipeline::graph::{Plan, Stage, is_source_kept};

impl Driver {
    /// Stops the sources that `plan` changes or removes.
    pub(super) fn prepare_for(&mut self, plan: Plan) {
        let is_started = |index: usize| {
            matches!(plan[index].component, Component::Source(_))
                && !is_source_kept(&plan, index, &self.graph.nodes)
        };
        for (index, node) in self.graph.nodes.iter().enumerate() {
            if let Some(source) = self.live_sources.get(&node.name)
                && !is_source_kept(&self.graph.nodes, index, &plan)
            {
                if (0..plan.len()).any(is_started) {
                    source.replaced.cancel();
                }
                source.stop.cancel();
            }
        }
        self.next_plan = Some(plan);
    }

    /// Before any more is read, as a sink that they remove may be gone already.
    pub(super) async fn adopt_waiting_plans(&mut self) {
        while !self.config.stop.is_cancelled() {
            if self.next_plan.is_none()
                && let Ok(plan) = self.config.plans.try_recv()
            {
                self.prepare_for(plan);
            }
            let is_stopped =
                |name: &str| self.live_sources.get(name).is_some_and(|it| it.stop.is_cancelled());
            let is_ready = self.next_plan.is_some() && !self.is_reading(is_stopped);
            let Some(plan) = self.next_plan.take_if(|_| is_ready) else { return };
            self.switch_to(plan).await;
        }
    }

    async fn switch_to(&mut self, plan: Plan) {
        for (name, _) in self.live_sources.extract_if(.., |_, source| source.stop.is_cancelled()) {
            self.streams.keep_positions(&name);
        }
        self.graph.finish_dropped(&plan, &mut self.outgoing);
        self.send().await;
        self.adopt(plan, &BTreeMap::new(), None);
        self.moved = true;
    }

    pub(super) fn adopt(
        &mut self,
        plan: Plan,
        saved: &BTreeMap<String, Value>,
        finite: Option<&mpsc::Sender<Announcement>>,
    ) {
        let started = self.graph.adopt(plan, saved);
        for stream in self.streams.iter_mut() {
            stream.decoder = self.graph.decoder(&stream.source).map_or(0, |(node, _)| node);
        }
        self.graph.sink_handles().for_each(|sink_handle| sink_handle.join_after(self.read));
        let sources = self.graph.nodes.iter().filter(|node| matches!(node.component, Stage::Source));
        self.streams.follow_renames(&Vec::from_iter(sources.map(|node| node.name.as_str())));
        started.into_iter().for_each(|(name, source)| self.start(name, source, finite));
        self.measure();
    }
}
