apiVersion: v2
name: tonnage
description: Shares GPUs between Kubernetes pods, with a ledger that no burst can overbook
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy and webhook match conditions are stable from here on.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduler, hami, topology]
