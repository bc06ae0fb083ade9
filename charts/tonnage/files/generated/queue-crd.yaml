# Do not edit: `make chart` writes this from tonnage_cli.manifests.queue_crd.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: queues.tonnage.io}
spec:
  group: tonnage.io
  scope: Cluster
  names: {kind: Queue, listKind: QueueList, plural: queues, singular: queue}
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Parent, type: string, jsonPath: .spec.parent}
    - {name: Guarantee, type: string, jsonPath: .status.guarantee}
    - {name: Use, type: string, jsonPath: .status.use}
    - {name: Share, type: string, jsonPath: .status.share}
    - {name: Borrowed, type: string, jsonPath: .status.borrowed}
    - {name: Waiting, type: string, jsonPath: .status.waiting}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        type: object
        description: A team's part of the fleet, in cards.
        properties:
          spec:
            type: object
            description: Whose pods the queue takes, and what they may have.
            properties:
              parent: {type: string, description: The queue above this one., maxLength: 253}
              namespaces:
                type: array
                description: The namespaces whose pods it takes.
                items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
              namespaceSelector:
                type: object
                description: Selects more namespaces by their labels.
                properties:
                  matchLabels:
                    type: object
                    description: Labels that it must have.
                    additionalProperties: {type: string}
                  matchExpressions:
                    type: array
                    description: Conditions that must all hold.
                    items:
                      type: object
                      description: A condition on one label.
                      properties:
                        key: {type: string, description: The label.}
                        operator:
                          type: string
                          description: How it is compared.
                          enum: [In, NotIn, Exists, DoesNotExist]
                        values:
                          type: array
                          description: The values, for In and NotIn.
                          items: {type: string}
                      required: [key, operator]
                x-kubernetes-map-type: atomic
              weight: {type: number, description: 'Its part of the surplus, 1 by default.', minimum: 0, maximum: 1000000}
              minRuntimeSeconds: {type: number, description: How long its pods run before they may be evicted.,
                minimum: 0, maximum: 31536000}
              maxCardsPerPod: {description: 'The most that one pod may take. A number of cards, such as 32 or 4.5.',
                x-kubernetes-preserve-unknown-fields: true, minimum: 0, maximum: 1000000, maxLength: 32, pattern: '^([0-9]+\.?[0-9]*|\.[0-9]+)m?$'}
              cards:
                type: array
                description: Its amounts, by model.
                items:
                  type: object
                  description: The amounts of one model.
                  properties:
                    model: {type: string, description: 'Part of a card''s type, such as H100. If empty, every other
                        card.', maxLength: 253}
                    guarantee: {description: 'What the queue can always get back. A number of cards, such as 32
                        or 4.5.', x-kubernetes-preserve-unknown-fields: true, minimum: 0, maximum: 1000000, maxLength: 32,
                      pattern: '^([0-9]+\.?[0-9]*|\.[0-9]+)m?$'}
                    reserved: {description: 'The part of the guarantee that is never lent. A number of cards, such
                        as 32 or 4.5.', x-kubernetes-preserve-unknown-fields: true, minimum: 0, maximum: 1000000,
                      maxLength: 32, pattern: '^([0-9]+\.?[0-9]*|\.[0-9]+)m?$'}
                    limit: {description: 'The most that the queue may use. A number of cards, such as 32 or 4.5.',
                      x-kubernetes-preserve-unknown-fields: true, minimum: 0, maximum: 1000000, maxLength: 32, pattern: '^([0-9]+\.?[0-9]*|\.[0-9]+)m?$'}
                maxItems: 16
          status:
            type: object
            description: How the queue stands, in cards.
            properties:
              observedGeneration: {type: integer, description: The generation of the spec that this describes.}
              guarantee: {type: string, description: What it can always get back.}
              use: {type: string, description: What its pods hold.}
              share: {type: string, description: 'Its guarantee and its part of the surplus, as far as its pods
                  want them.'}
              borrowed: {type: string, description: What it uses beyond its guarantee.}
              waiting: {type: string, description: What its waiting pods ask for.}
              models:
                type: array
                description: The same amounts, by model.
                items:
                  type: object
                  description: How it stands for one model.
                  properties:
                    model: {type: string, description: The model.}
                    guarantee: {type: string, description: What it can always get back.}
                    use: {type: string, description: What its pods hold.}
                    share: {type: string, description: 'Its guarantee and its part of the surplus, as far as its
                        pods want them.'}
                    borrowed: {type: string, description: What it uses beyond its guarantee.}
                    waiting: {type: string, description: What its waiting pods ask for.}
                  required: [model, guarantee, use, share, borrowed, waiting]
              conditions:
                type: array
                description: Ready is true while the queue is as its spec says.
                items:
                  type: object
                  description: A condition.
                  properties:
                    type: {type: string, description: Ready.}
                    status: {type: string, description: True or False.}
                    reason: {type: string, description: 'The first problem, in one word.'}
                    message: {type: string, description: Every problem.}
                    lastTransitionTime: {type: string, description: When the status last changed., format: date-time}
                  required: [type, status, reason, message]
              pastUse:
                type: object
                description: Past use, from which a new writer goes on.
                properties:
                  version: {type: integer, description: The version of this record.}
                  cards: {type: number, description: The average of what the queue has borrowed.}
                  at: {type: integer, description: 'When that was worked out, in Unix seconds.'}
                required: [version, cards, at]
