//! Runs a test on one server with sled, and on two replicas.

use super::Node;

pub struct Fleet {
    pub nodes: Vec<Node>,
}

impl Fleet {
    /// With the monitor's sweep an hour away, to show that nothing waits for it.
    pub async fn start(size: usize, flags: &str) -> Self {
        let flags = format!("--monitor-interval 1h {flags}");
        Self { nodes: futures_util::future::join_all((0..size).map(|_| Node::start(&flags))).await }
    }

    pub fn pair(&self) -> (&Node, &Node) {
        (&self.nodes[0], &self.nodes[self.nodes.len() - 1])
    }

    pub async fn restart(&mut self) {
        for node in &mut self.nodes {
            node.stop().await;
        }
        for node in &mut self.nodes {
            node.up().await;
        }
    }
}

macro_rules! on_both_stores {
    ($($test:ident,)*) => {
        mod on_sled {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::Fleet::start(1, "").await).await;
            }
        )*}

        #[cfg(feature = "etcd")]
        mod on_etcd {$(
            #[tokio::test]
            async fn $test() {
                let etcd = super::Etcd::start(1).await;
                super::$test(super::Fleet::start(2, &etcd.flag()).await).await;
            }
        )*}
    };
}

pub(crate) use on_both_stores;
