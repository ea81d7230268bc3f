namespace: flowtap
name: cloud
version: 1.0.0
description: Contracts, monitors and policies of FlowTap
readme: README.md
authors: [The FlowTap project]
license: [Apache-2.0]
build_ignore: ["*/__pycache__"]
