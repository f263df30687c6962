# Nodes: labelled tenant=NAME, tainted tenant=NAME:NoSchedule. Namespaces: labelled tenant=NAME, by an admin.
rules:
  - name: tenant-red
    match: {namespaceSelector: {matchLabels: {tenant: red}}}
    tolerations: [{key: tenant, value: red, effect: NoSchedule}]
    nodeSelector: {tenant: red}
  - name: tenant-blue
    match: {namespaceSelector: {matchLabels: {tenant: blue}}}
    tolerations: [{key: tenant, value: blue, effect: NoSchedule}]
    nodeSelector: {tenant: blue}
guards:
  - name: tenant-nodes
    taint: {key: tenant}
    allow: [{namespaces: [kube-system]}]
