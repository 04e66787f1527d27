region: eu-west-1
labels: {}
version: v1.34.3
# A machine image has one version of Kubernetes in it, so an upgrade changes both.
image: ami-0a1b2c3d4e5f60343
sshKeyName: ops

controlPlane:
  replicas: 3
  instanceType: m6i.large
  kubeadmConfigSpec:
    clusterConfiguration:
      controllerManager:
        extraArgs: [{name: cloud-provider, value: external}]

# Each pool has replicas and an instanceType.
pools: {}
kubeletArgs:
  - {name: cloud-provider, value: external}
