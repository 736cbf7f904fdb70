"""Changes one scenario's nodes, and keeps the truth in step."""

from ..client import Client
from . import objects
from .truth import Node, Truth

NODES = "/api/v1/nodes"
FEATURES = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/node-feature-discovery/nodefeatures"


class Nodes:
    def __init__(self, client: Client, scenario: str, truth: Truth) -> None:
        self._client, self._scenario, self._truth = client, scenario, truth

    def add(
        self,
        pool: str,
        architecture: str = "amd64",
        *,
        module: str | None = None,
        node_class: str = "",
        cpu: int = 16,
        publishes: bool = True,
    ) -> Node:
        pool = f"{self._scenario}-{pool}"
        node = Node(f"{pool}-{len(self._truth.nodes)}", pool, architecture, module, node_class, cpu)
        self._truth.nodes.append(node)
        if publishes:
            self.publish_features(node)
        manifest = objects.node(node)
        self._client.require("POST", NODES, manifest)
        # The API server has added the not-ready taint, and no controller is there to remove it.
        self._client.require("PATCH", f"{NODES}/{node.name}", {"spec": manifest["spec"]})
        return node

    def delete(self, node: Node) -> None:
        node.is_open = False
        self._client.require("DELETE", f"{NODES}/{node.name}")
        self.withdraw_features(node)

    def publish_features(self, node: Node) -> None:
        self._client.require("POST", FEATURES, objects.node_feature(node))

    def withdraw_features(self, node: Node) -> None:
        self._client.require("DELETE", f"{FEATURES}/{node.name}")

    def set_cordons(self, are_cordoned: bool) -> None:
        for node in self._truth.nodes:
            node.is_open = not are_cordoned
            patch = {"spec": {"unschedulable": are_cordoned}}
            self._client.require("PATCH", f"{NODES}/{node.name}", patch)
