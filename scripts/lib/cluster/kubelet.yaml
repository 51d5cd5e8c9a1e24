apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volumeplugins
imageGCHighThresholdPercent: 100 # the image could not be pulled again
evictionHard: {memory.available: 10Mi}
nodeStatusUpdateFrequency: 2s # how soon Ready is reported
volumeStatsAggPeriod: 1h # measuring disk use costs CPU, and nothing reads it
