//! Values filed under a program and its subcommands.

use std::collections::HashMap;

pub type NodeId = usize;

#[derive(Debug, Default)]
struct Node<T> {
    parent: Option<NodeId>,
    children: HashMap<String, NodeId>,
    value: T,
}

#[derive(Debug)]
pub struct Trie<T>(Vec<Node<T>>);

impl<T: Default> Default for Trie<T> {
    fn default() -> Self {
        Self(vec![Node::default()])
    }
}

impl<T: Default> Trie<T> {
    pub const ROOT: NodeId = 0;

    /// The node for `word` below `parent`, made if it is missing.
    pub fn grow(&mut self, parent: NodeId, word: &str) -> NodeId {
        self.child(parent, word).unwrap_or_else(|| {
            let id = self.0.len();
            self.0.push(Node {
                parent: Some(parent),
                ..Node::default()
            });
            self.0[parent].children.insert(word.into(), id);
            id
        })
    }

    pub fn child(&self, parent: NodeId, word: &str) -> Option<NodeId> {
        self.0[parent].children.get(word).copied()
    }

    pub fn has_children(&self, id: NodeId) -> bool {
        !self.0[id].children.is_empty()
    }

    pub fn value(&self, id: NodeId) -> &T {
        &self.0[id].value
    }

    pub fn value_mut(&mut self, id: NodeId) -> &mut T {
        &mut self.0[id].value
    }

    /// The values at `id` and at each node above it.
    pub fn lineage(&self, id: NodeId) -> impl Iterator<Item = &T> {
        std::iter::successors(Some(id), |id| self.0[*id].parent).map(|id| self.value(id))
    }
}
