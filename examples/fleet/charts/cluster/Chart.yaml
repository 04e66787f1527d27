apiVersion: v2
name: cluster
description: One Cluster API cluster on AWS, named after its release
version: 1.0.0
