"""The pods that have no node: what is known of each, and how kube-scheduler is made to retry them."""
