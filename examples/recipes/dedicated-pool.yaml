# Nodes: labelled pool=payments, tainted dedicated=payments:NoSchedule.
rules:
  - name: payments-pool
    match: {namespaces: [payments]}
    tolerations: [{key: dedicated, value: payments, effect: NoSchedule}]
    nodeSelector: {pool: payments}
guards:
  - name: payments-nodes
    taint: {key: dedicated, value: payments, effect: NoSchedule}
    allow: [{namespaces: [kube-system]}]
