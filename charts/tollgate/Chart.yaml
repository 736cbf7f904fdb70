apiVersion: v2
name: tollgate
description: Queues bare pods through Kueue and releases them only to nodes that can run their images
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.24.0-0"
