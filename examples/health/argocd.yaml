# A patch for the ConfigMap argocd-cm. See docs/gitops-health.md.
data:
  resource.customizations.health.cluster.x-k8s.io_Cluster: &health |
    local status = obj.status or {}
    -- An object that Git holds as v1beta1 keeps these fields one level down.
    local fields = status.v1beta2 or status

    -- A condition about an earlier spec counts as none.
    local function condition(name)
      for _, c in ipairs(fields.conditions or {}) do
        if c.type == name and c.observedGeneration == obj.metadata.generation then
          return c
        end
      end
    end

    local function health(word, message)
      return {status = word, message = message or ""}
    end

    local admissible = condition("MachinesAdmissible")
    if admissible and admissible.status == "False" then
      return health("Degraded", admissible.message)
    end

    local consistent = condition("SpecConsistent")
    if consistent and consistent.status == "False" then
      return health("Degraded", consistent.message)
    end

    -- A control plane with no machines has no such condition, and then its Cluster goes by Available.
    local judged = obj.kind == "KubeadmControlPlane"
    for _, c in ipairs(fields.conditions or {}) do
      judged = judged or c.type == "ControlPlaneConverged"
    end
    if judged then
      local converged = condition("ControlPlaneConverged")
      if not converged then
        return health("Progressing", "waiting for ControlPlaneConverged")
      end
      local byReason = {Converged = "Healthy", Blocked = "Degraded", Degraded = "Degraded", Paused = "Suspended"}
      local otherwise = converged.status == "Unknown" and "Unknown" or "Progressing"
      if obj.kind ~= "Cluster" or converged.status ~= "True" then
        return health(byReason[converged.reason] or otherwise, converged.message)
      end
      for _, busy in ipairs({{"RollingOut", "True"}, {"WorkerMachinesUpToDate", "False"}, {"TopologyReconciled", "False"}}) do
        local c = condition(busy[1])
        if c and c.status == busy[2] then
          return health("Progressing", c.message)
        end
      end
    end

    local paused = condition("Paused")
    if obj.spec.paused or paused and paused.status == "True" then
      return health("Suspended", "paused")
    end

    if obj.kind == "Cluster" then
      local available = condition("Available") or {message = "waiting for Available"}
      return health(available.status == "True" and "Healthy" or "Progressing", available.message)
    end

    if not admissible then
      return health("Progressing", "waiting for MachinesAdmissible")
    end
    local desired = obj.spec.replicas or 1
    local done = status.observedGeneration == obj.metadata.generation and (status.replicas or 0) == desired
      and fields.readyReplicas == desired and fields.upToDateReplicas == desired
    return health(done and "Healthy" or "Progressing", (fields.readyReplicas or 0) .. " of " .. desired .. " desired machines ready")
  resource.customizations.health.cluster.x-k8s.io_MachineDeployment: *health
  resource.customizations.health.controlplane.cluster.x-k8s.io_KubeadmControlPlane: *health
