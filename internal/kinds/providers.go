package kinds

// NeedsCluster has the kinds of machine whose webhook looks up the Cluster and its
// infrastructure, and sleeps for seconds if one is missing. Each leads to the kind of that infrastructure.
var NeedsCluster = map[string]string{"AzureMachine": "AzureCluster"}
