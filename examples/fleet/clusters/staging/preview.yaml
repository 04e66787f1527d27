controlPlane: {replicas: 1}
pools:
  web: {replicas: 1, instanceType: m6i.large}
