apiVersion: v2
name: croupier
description: A gRPC parameter server for synchronous SGD
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
