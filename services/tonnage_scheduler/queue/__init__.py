"""The pods that wait for a node: their order, and how kube-scheduler is made to retry them."""
