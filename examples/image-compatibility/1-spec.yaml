# What a node needs in order to run the images below, in Node Feature Discovery's terms.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ata-tools
  namespace: tollgate-system
  labels:
    tollgate.dev/compatibility-spec: "true"
data:
  images: |
    */examples/ata-tools
  spec.yaml: |
    version: v1alpha1
    compatibilities:
    - description: An Intel machine with the generic ATA driver
      rules:
      - name: driver and CPU
        matchFeatures:
        - feature: kernel.loadedmodule
          matchExpressions:
            ata_generic: {op: Exists}
        - feature: cpu.model
          matchExpressions:
            vendor_id: {op: In, value: [Intel]}
      - name: host bridge
        matchAny:
        - matchFeatures:
          - feature: pci.device
            matchExpressions:
              class: {op: In, value: ["0600"]}
              vendor: {op: In, value: ["8086"]}
        - matchFeatures:
          - feature: pci.device
            matchExpressions:
              class: {op: In, value: ["0600"]}
              vendor: {op: In, value: ["1b36"]}
