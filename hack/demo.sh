#!/usr/bin/env bash
# Shows capiguard at work in the lab, and fails if a step goes otherwise.
# Keep it to bash 3 and POSIX tools, which is what macOS has.
set -euo pipefail
cd "$(dirname "$0")/.."

export KUBECONFIG=$PWD/.lab/kubeconfig PATH=$PWD/bin:$PWD/.lab/bin:$PATH
# The lab has no namespace controller, so a namespace cannot be emptied and used again.
namespace=demo-$(date +%H%M%S)-$$
faulty=.lab/forbidden-key.yaml
upgrade=.lab/upgrade.yaml
admissible='.status.conditions[?(@.type=="MachinesAdmissible")]'
patience=60
label='{"spec":{"template":{"metadata":{"labels":{"node.cluster.x-k8s.io/tier":"batch"}}}}}'
kubelet_flag='{"spec":{"template":{"spec":{"joinConfiguration":{"nodeRegistration":{"kubeletExtraArgs":[{"name":"cloud-provider","value":"external"},{"name":"max-pods","value":"50"}]}}}}}}'
api_server_flag='{"spec":{"kubeadmConfigSpec":{"clusterConfiguration":{"apiServer":{"extraArgs":[{"name":"audit-log-maxage","value":"30"}]}}}}}'

bold='' plain=''
if [[ -t 1 && -z ${NO_COLOR:-} ]]; then
	bold=$'\033[1m' plain=$'\033[0m'
fi

step() { printf '\n%s== %s%s\n' "$bold" "$*" "$plain"; }

fail() {
	printf '\ndemo: FAILED: %s\ndemo: the logs are in .lab/logs\n' "$*" >&2
	exit 1
}

# attempt echoes a command line, runs it, and shows what it prints. That stays in $output.
attempt() {
	local status=0
	printf '\n%s$ %s%s\n' "$bold" "$1" "$plain"
	output=$(eval "$1" 2>&1) || status=$?
	[[ -z $output ]] || printf '%s\n' "$output"
	return "$status"
}

run() { attempt "$1" || fail "this command should have succeeded: $1"; }

expect() { [[ $output == *"$1"* ]] || fail "the output above should contain: $1"; }

# condition waits until MachinesAdmissible on an object has a reason, and shows it.
condition() {
	kubectl wait "$1" --for="jsonpath={$admissible.reason}=$2" --timeout="${patience}s" >/dev/null ||
		fail "MachinesAdmissible on $1 did not get the reason $2 within $patience s"
	run "kubectl get $1 -o jsonpath='{range $admissible}{.status} {.reason} {.message}{end}'"
}

# The API server takes a moment to load a new policy.
await_key_policy() {
	local answer deadline=$((SECONDS + patience))
	while ((SECONDS < deadline)); do
		answer=$(kubectl create --dry-run=server -f - 2>&1 <<-YAML
			apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
			kind: AWSMachine
			metadata: {name: canary}
			spec: {instanceType: m6i.large, sshKeyName: laptop}
		YAML
		) || true
		[[ $answer != *ssh-key-required* ]] || return 0
		sleep 0.2
	done
	fail "the policy ssh-key-required was not in force within $patience s; the last answer was: $answer"
}

# A history's times are whole seconds. This prints one that no write so far or to come falls in.
next_second() {
	sleep 1
	date -u +%Y-%m-%dT%H:%M:%SZ
	sleep 1
}

clean_up() {
	kubectl delete --ignore-not-found -f examples/policies.yaml -f examples/small-machines.yaml >/dev/null ||
		echo "demo: could not remove the example policies" >&2
	rm -f "$KUBECONFIG"
}

if [[ ! -x .lab/bin/kubectl ]] || ! kubectl get --raw /readyz >/dev/null 2>&1; then
	echo "demo: the lab is not running; use make demo, which starts it" >&2
	exit 1
fi

# A copy holds the default namespace, so the lab's own kubeconfig stays as it is.
cp "$KUBECONFIG" ".lab/$namespace.kubeconfig"
KUBECONFIG=$PWD/.lab/$namespace.kubeconfig
trap clean_up EXIT
kubectl config set-context --current --namespace="$namespace" >/dev/null

step "1. A namespace with house rules. One of them limits the SSH keys of machines."
run "kubectl create namespace $namespace"
run "kubectl label namespace $namespace house-rules=on"
run "kubectl apply -f examples/policies.yaml"
await_key_policy

step "2. A control plane with a forbidden key is refused, in the policy's own words."
run "sed '1,/sshKeyName/s/sshKeyName: ops/sshKeyName: laptop/' examples/cluster.yaml > $faulty"
if attempt "kubectl apply -f $faulty"; then
	fail "the forbidden key was accepted"
fi
expect "(Forbidden)"
expect "KubeadmControlPlane shop-cp could not create machines"
expect "sshKeyName must be one of ops, break-glass"
condition kcp/shop-cp TemplateRefused
expect "sshKeyName must be one of ops, break-glass"

step "3. The corrected file is accepted."
run "kubectl apply --warnings-as-errors -f examples/cluster.yaml"
condition cluster/shop Admitted

step "4. A new policy forbids the workers' instance type, and the condition says so."
run "kubectl apply -f examples/small-machines.yaml"
condition md/shop-workers InfrastructureDenied
expect "False"
expect "instanceType must be large or smaller"
condition cluster/shop InfrastructureDenied

step "5. Without that policy the condition is True again."
run "kubectl delete -f examples/small-machines.yaml"
condition md/shop-workers Admitted
expect "True"

step "6. A label edit becomes revision 2, which says who changed what."
run "kubectl patch md/shop-workers --type=merge -p '$label'"
run "kubectl capiguard history md/shop-workers"
expect "InPlace"
expect "labels[node.cluster.x-k8s.io/tier]"

step "7. An undo brings the old label back, and becomes revision 3."
run "kubectl capiguard undo md/shop-workers"
expect "No machine will be replaced"
run "kubectl get md/shop-workers -o jsonpath='{.spec.template.metadata.labels.node\\.cluster\\.x-k8s\\.io/tier}'"
[[ $output == web ]] || fail "the undo should have restored the label web"
run "kubectl capiguard history md/shop-workers"
expect "undo md/shop-workers from revision 2 to 1"

step "8. Before a change is applied, check says what it will do."
run "sed -e 's/replicas: 2/replicas: 4/' -e 's/version: v1.34.3/version: v1.34.4/' examples/cluster.yaml > $upgrade"
run "kubectl capiguard check -f $upgrade"
expect "scales from 2 to 4, and rolls out"
expect "Plan: "

step "9. The webhooks fail open, so doctor proves by dry runs that they answer."
run "kubectl capiguard doctor"
expect "checks passed"

step "10. An evening's edits: a kubelet flag in a template, an API server flag and a label."
evening=$(next_second)
run "kubectl patch kubeadmconfigtemplate/shop-workers --type=merge -p '$kubelet_flag'"
run "kubectl patch kcp/shop-cp --type=merge -p '$api_server_flag'"
run "kubectl patch md/shop-workers --type=merge -p '$label'"
run "kubectl capiguard history cluster/shop --since $evening"
expect "kubeletExtraArgs[max-pods]"
expect "extraArgs[audit-log-maxage]"

step "11. One undo takes the whole cluster back."
run "kubectl capiguard undo cluster/shop --to-time $evening --yes"
expect "3 objects to restore"
expect "cluster/shop rolled back"
run "kubectl capiguard diff cluster/shop --since $evening"
[[ $output != *@@* ]] || fail "nothing should differ from the start of the evening"

step "Every step went as it should."
cat <<EOT

The example policies are removed on exit. The cluster stays, for you to look at:

  export KUBECONFIG=\$PWD/.lab/kubeconfig PATH=\$PWD/bin:\$PWD/.lab/bin:\$PATH
  kubectl config set-context --current --namespace=$namespace
  kubectl get cluster,kcp,md

make lab-down stops the lab.
EOT
