pools:
  web: {replicas: 2, instanceType: m6i.xlarge}
