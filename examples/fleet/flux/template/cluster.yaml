# Flux fills in the variables, from postBuild in ../edge.yaml.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER}
spec:
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: AWSCluster
    name: ${CLUSTER}
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: ${CLUSTER}-cp
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata:
  name: ${CLUSTER}
spec:
  region: eu-west-1
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: ${CLUSTER}-cp
spec:
  replicas: 1
  version: ${VERSION}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AWSMachineTemplate
        name: ${CLUSTER}-cp
  kubeadmConfigSpec:
    clusterConfiguration:
      controllerManager:
        extraArgs: [{name: cloud-provider, value: external}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: ${CLUSTER}-cp
spec:
  template:
    spec:
      instanceType: m6i.large
      sshKeyName: ops
      rootVolume: {size: 40, type: gp3, throughput: 250}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER}-workers
spec:
  clusterName: ${CLUSTER}
  replicas: ${WORKERS}
  selector:
    matchLabels: {pool: workers}
  template:
    metadata:
      labels:
        pool: workers
        node.cluster.x-k8s.io/tier: web
    spec:
      clusterName: ${CLUSTER}
      version: ${VERSION}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: ${CLUSTER}-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AWSMachineTemplate
        name: ${CLUSTER}-workers
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSMachineTemplate
metadata:
  name: ${CLUSTER}-workers
spec:
  template:
    spec:
      instanceType: m6i.xlarge
      sshKeyName: ops
      rootVolume: {size: 80, type: gp3, throughput: 300}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${CLUSTER}-workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          kubeletExtraArgs: [{name: cloud-provider, value: external}]
