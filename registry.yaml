# The one catalogue. Registration, the command line, the conformance tests and the docs' tables all
# derive from it; docs/architecture.md explains the keys.

environments:
  cdm/ContextualBandit-v0:
    model: cdm_envs.envs.bandit.contextual:ContextualBandit
    family: bandit
    question: Effect(Always(1), Always(0))
    settings:
      - {reward: logistic, actions: 3, features: 2}
      - {reward: nonlinear, overlap: 0.01, instance: 1, confounding: 1.0}
      - {actions: 2, overlap: 0.5}
      - {reward: logistic, horizon: 6, drift: 1.0, confounding: 0.5}
  cdm/KangSchafer-v0:
    model: cdm_envs.envs.bandit.kang_schafer:KangSchafer
    family: bandit
    question: Value(Always(1))
    settings:
      - {features: wrong}
      - {overlap: 0.5}
  cdm/NieWager-v0:
    model: cdm_envs.envs.bandit.nie_wager:NieWager
    family: bandit
    question: Effect(Always(1), Always(0))
    settings:
      - {setup: B, confounding: 1.0, overlap: 0.05}
      - {setup: C, features: 12, noise: 0.5}
      - {setup: D}
      - {setup: D, overlap: 0.5}
  cdm/Dosing-v0:
    model: cdm_envs.envs.bandit.dosing:Dosing
    family: bandit
    question: Effect(Always(0.5), Always(-0.5))
    settings:
      - {overlap: 0.0, confounding: 1.0}
      - {overlap: 0.5, noise: 0.0}
      - {horizon: 6, drift: 1.0, confounding: 0.5, gamma: 0.9}
  cdm/MultiArmedBandit-v0:
    model: cdm_envs.envs.bandit.multi_armed:MultiArmedBandit
    family: bandit
    question: Value(Uniform())
    settings:
      - {reward: gaussian, features: 2, overlap: 0.0}
      - {horizon: 10, task_spread: 1.0, features: 2, confounding: 1.0, drift: 0.7}
      - {reward: gaussian, horizon: 8, task_spread: 0.5, confounding: 0.5, gamma: 0.9}
      - {actions: 2, means: [0.2, 0.7], horizon: 10, drift: 1.0, change_point: 4, overlap: 0.5}
  cdm/Slate-v0:
    model: cdm_envs.envs.bandit.slate:Slate
    family: bandit
    question: Value(Uniform())
    settings:
      - {feedback: semi-bandit, horizon: 6, drift: 1.0, overlap: 0.0}
      - {feedback: multinomial-logit, items: 6, size: 5, instance: 1}
      - {size: 1, overlap: 0.1}
  cdm/CausalBandit-v0:
    model: cdm_envs.envs.bandit.causal:CausalBandit
    family: bandit
    question: Effect(Always(2), Always(1))
    settings:
      - {diagram: "s -> w, w -> reward, v -> x, v -> reward, z -> x, x -> reward, w <-> x, z <-> reward"}
      - {diagram: "x -> reward", overlap: 0.0, instance: 1}
  cdm/Mediation-v0:
    model: cdm_envs.envs.bandit.mediation:Mediation
    family: bandit
    question: Effect(Always(1), Always(0))
    settings:
      - {linear: false, confounding: 1.0, overlap: 0.0}
      - {noise: uniform, mediators: 8, density: 1.0, overlap: 0.5, instance: 1}
      - {confounders: 1, mediators: 1, density: 0.0}
  cdm/Recommender-v0:
    model: cdm_envs.envs.bandit.recommender:Recommender
    family: bandit
    question: Effect(Always(1), Always(0))
    settings:
      - {confounding: 1.0, effect: 3.0, instance: 1}
      - {overlap: 0.0, effect: 0.0}
      - {overlap: 0.2}
  cdm/MDP-v0:
    model: cdm_envs.envs.mdp.random:RandomMDP
    family: mdp
    question: Value(Uniform())
    settings:
      - {states: 30, actions: 2, branching: 5, gamma: 1.0, instance: 1}
      - {overlap: 0.0, noise: 0.0, horizon: 3}
      - {memory: 1.0, drift: 1.0, change_point: 4}
      - {memory: 0.5, drift: 1.0}
  cdm/Sepsis-v0:
    model: cdm_envs.envs.mdp.sepsis:Sepsis
    family: mdp
    question: Value(physician)
    settings:
      - {overlap: 0.1, horizon: 5, gamma: 0.9}
  cdm/Gridworld-v0:
    model: cdm_envs.envs.mdp.gridworld:Gridworld
    family: mdp
    question: Value(Uniform())
    settings:
      - {overlap: 0.0, drift: 1.0}
      - {overlap: 0.25, drift: 1.0, change_point: 5}
  cdm/RiverSwim-v0:
    model: cdm_envs.envs.mdp.river_swim:RiverSwim
    family: mdp
    question: Value(Always(1))
    settings:
      - {version: strehl, states: 3, overlap: 0.5}
      - {states: 2, overlap: 0.0, drift: 1.0, change_point: 5}
  cdm/MaximizationBias-v0:
    model: cdm_envs.envs.mdp.maximization_bias:MaximizationBias
    family: mdp
    question: Value(Always(0))
    settings:
      - {actions: 2, overlap: 0.5}
      - {overlap: 0.0, noise: 0.0}
  cdm/MobileHealth-v0:
    model: cdm_envs.envs.mdp.mobile_health:MobileHealth
    family: mdp
    question: Value(leaning)
    settings:
      - {memory: 1.0, overlap: 0.0}
      - {drift: 1.0, overlap: 0.1}
      - {memory: 0.5, drift: 1.0, change_point: 5}
  cdm/POMDP-v0:
    model: cdm_envs.envs.pomdp.random:RandomPOMDP
    family: pomdp
    question: Value(Always(1))
    settings:
      - {states: 4, actions: 3, observation_noise: 0.5, confounding: 0.0, instance: 1}
      - {states: 2, observation_noise: 0.0, overlap: 0.0, gamma: 1.0, horizon: 2}
  cdm/Tiger-v0:
    model: cdm_envs.envs.pomdp.tiger:Tiger
    family: pomdp
    question: Value(Uniform())
    settings:
      - {accuracy: 1.0, overlap: 0.0}
      - {accuracy: 0.5, horizon: 3, gamma: 1.0}
  cdm/NoisyObs-v0:
    model: cdm_envs.envs.pomdp.noisy_obs:NoisyObs
    family: pomdp
    question: Value(hard)
    settings:
      - {observation_noise: 0.0, overlap: 0.0}
      - {observation_noise: 0.5, confounding: 0.0, horizon: 10}
  cdm/SepsisPOMDP-v0:
    model: cdm_envs.envs.pomdp.sepsis:SepsisPOMDP
    family: pomdp
    question: Value(physician)
    settings:
      - {observations: 720, overlap: 0.125, horizon: 5}
      - {overlap: 0.0, gamma: 0.9}
  cdm/ConfoundedMDP-v0:
    model: cdm_envs.envs.confounded.mdp:ConfoundedMDP
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {memory: 0.8, drift: 1.0, horizon: 4}
      - {instrument: invalid, mediator: invalid, proxies: invalid, overlap: 0.0, instance: 1}
      - {instrument: "off", mediator: "off", proxies: "off", confounding: 0.0, states: 9}
      - {overlap: 0.5, states: 2, noise: 0.0, gamma: 1.0, horizon: 2}
  cdm/ConfoundedBandit-v0:
    model: cdm_envs.envs.confounded.bandit:ConfoundedBandit
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {reward: binary, instrument: invalid, mediator: invalid, proxies: invalid, experiment: invalid, surrogate: invalid, overlap: 0.0}
      - {instrument: "off", mediator: "off", proxies: "off", experiment: "off", surrogate: "off", confounding: 0.0, features: 2}
      - {overlap: 0.5, experiment_share: 0.9, noise: 0.0}
  cdm/NonCompliance-v0:
    model: cdm_envs.envs.confounded.noncompliance:NonCompliance
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {compliance: 0.0}
      - {compliance: 0.9, confounding: 0.0}
  cdm/GreedyCasino-v0:
    model: cdm_envs.envs.confounded.casino:GreedyCasino
    family: confounded
    question: Value(Always(1))
    settings:
      - {sees_intent: true}
      - {confounding: 0.0}
  cdm/ContinuousConfoundedMDP-v0:
    model: cdm_envs.envs.confounded.continuous:ContinuousConfoundedMDP
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {instrument: invalid, mediator: invalid, proxies: invalid, overlap: 0.0, gamma: 1.0, horizon: 70}
      - {instrument: "off", mediator: "off", proxies: "off", confounding: 0.0, noise: 0.0, horizon: 1}
  cdm/ConfoundedSepsis-v0:
    model: cdm_envs.envs.confounded.sepsis:ConfoundedSepsis
    family: confounded
    question: Value(protocol)
    settings:
      - {confounding: 0.0, overlap: 0.05, horizon: 5, gamma: 0.9}
      - {overlap: 0.0}
  cdm/MediatorToy-v0:
    model: cdm_envs.envs.confounded.mediator_toys:MediatorToy
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {confounding: 0.0, horizon: 3, gamma: 1.0}
  cdm/ContinuousMediatorToy-v0:
    model: cdm_envs.envs.confounded.mediator_toys:ContinuousMediatorToy
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {features: 3, confounding: 0.0, horizon: 5}
  cdm/InstrumentToy-v0:
    model: cdm_envs.envs.confounded.instrument_toys:InstrumentToy
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {confounding: 0.0, horizon: 3, gamma: 1.0}
  cdm/ContinuousInstrumentToy-v0:
    model: cdm_envs.envs.confounded.instrument_toys:ContinuousInstrumentToy
    family: confounded
    question: Effect(Always(1), Always(0))
    settings:
      - {confounding: 0.0, horizon: 3, gamma: 1.0}
  cdm/Interference-v0:
    model: cdm_envs.envs.interference.spillover:Interference
    family: interference
    question: Effect(Always(1), Always(0))
    settings:
      - {network: ring, units: 2, interference: 0.0, overlap: 0.5}
      - {network: lattice, units: 11, horizon: 3, gamma: 0.9}
      - {network: random, overlap: 0.0, instance: 1}
      - {network: clusters, units: 9, interference: 0.5}
      - {network: scale-free, units: 200}
      - {units: 10, horizon: 3, confounding: 1.0, drift: 1.0, change_point: 2}
      - {network: [[0, 1, 1], [0, 0, 1], [0, 0, 0]], horizon: 2}
  cdm/Vaccination-v0:
    model: cdm_envs.envs.interference.vaccination:Vaccination
    family: interference
    question: Effect(high, low)
    settings:
      - {units: 11, cluster_size: 5, confounding: 1.0}
      - {units: 6, cluster_size: 2, interference: 0.0, overlap: 0.0}
  cdm/RideSharing-v0:
    model: cdm_envs.envs.interference.ride_sharing:RideSharing
    family: interference
    question: Effect(Always(1), Always(0))
    settings:
      - {design: switchback, confounding: 1.0, drift: 1.0, gamma: 0.9}
      - {design: cluster, network: scale-free, units: 15, overlap: 0.0, instance: 1}
      - {interference: 0.0, overlap: 0.5, period: 2, drift: 1.0, change_point: 2}
  cdm/DTR-v0:
    model: cdm_envs.envs.dtr.course:TreatmentCourse
    family: dtr
    question: Effect(Always(1), Always(0))
    settings:
      - {confounding: 1.0, instrument: invalid, overlap: 0.0}
      - {assignment: smart, horizon: 2, noise: 0.0, instance: 1}
      - {horizon: 12, gamma: 0.9, overlap: 0.0}
      - {chart: false}
      - {horizon: 1}
  cdm/NonRegularDTR-v0:
    model: cdm_envs.envs.dtr.nonregular:NonRegularDTR
    family: dtr
    question: Value(Always(1))
    settings:
      - {example: 1}
      - {example: 5, gamma: 0.9}
      - {example: 6}
  cdm/CD4-v0:
    model: cdm_envs.envs.dtr.cd4:CD4
    family: dtr
    question: Value(Always(0))
    settings:
      - {version: a}
      - {version: a, spread: 200.0, gamma: 0.9}
      - {spread: 100.0}
  cdm/Panel-v0:
    model: cdm_envs.envs.dtr.panel:Panel
    family: dtr
    question: EffectOnTreated()
    settings:
      - {divergence: 1.0, covariate_trend: 1.0, gamma: 0.9, instance: 1}
      - {confounding: 0.0, horizon: 3, noise: 1.0}

methods:
  adaptive-dr:
    class: cdm_agents.adaptive.weighted:AdaptiveDR
  dream:
    class: cdm_agents.adaptive.dream:DREAM
  auto:
    class: cdm_agents.auto:Auto
  epsilon-greedy:
    class: cdm_agents.bandits.arms:EpsilonGreedy
    options: {epsilon: 0.1}
  decaying-greedy:
    class: cdm_agents.bandits.arms:EpsilonGreedy
  ucb:
    class: cdm_agents.bandits.arms:UCB
  thompson:
    class: cdm_agents.bandits.arms:Thompson
  gradient-bandit:
    class: cdm_agents.bandits.arms:GradientBandit
  linucb:
    class: cdm_agents.bandits.linear:LinUCB
  lints:
    class: cdm_agents.bandits.linear:LinTS
  linear-greedy:
    class: cdm_agents.bandits.linear:LinearGreedy
  ipw-greedy:
    class: cdm_agents.bandits.linear:LinearGreedy
    options: {weighting: ipw}
  dr-greedy:
    class: cdm_agents.bandits.linear:LinearGreedy
    options: {weighting: dr}
  logistic-ucb:
    class: cdm_agents.bandits.logistic:LogisticUCB
  logistic-thompson:
    class: cdm_agents.bandits.logistic:LogisticTS
  model-bandit:
    class: cdm_agents.bandits.fitted:ModelBandit
  meta-thompson:
    class: cdm_agents.bandits.tasks:MetaThompson
  multi-task-thompson:
    class: cdm_agents.bandits.tasks:MultiTaskThompson
  cascade-ucb:
    class: cdm_agents.bandits.slates:CascadeBandit
    options: {rule: ucb}
  cascade-thompson:
    class: cdm_agents.bandits.slates:CascadeBandit
  combinatorial-ucb:
    class: cdm_agents.bandits.slates:CombinatorialBandit
    options: {rule: ucb}
  combinatorial-thompson:
    class: cdm_agents.bandits.slates:CombinatorialBandit
  mnl-ucb:
    class: cdm_agents.bandits.slates:MultinomialLogitBandit
    options: {rule: ucb}
  mnl-thompson:
    class: cdm_agents.bandits.slates:MultinomialLogitBandit
  bounded-ucb:
    class: cdm_agents.bandits.causal:BoundedUCB
  intent-thompson:
    class: cdm_agents.bandits.causal:IntentThompson
  instrument-bandit:
    class: cdm_agents.bandits.causal:InstrumentBandit
  pomis-thompson:
    class: cdm_agents.bandits.interventions:InterventionThompson
  manski:
    class: cdm_agents.bounds.manski:Manski
  balke-pearl:
    class: cdm_agents.bounds.balke_pearl:BalkePearl
  sensitivity-bounds:
    class: cdm_agents.bounds.sensitivity:SensitivityBounds
  s-learner:
    class: cdm_agents.conditional.meta:SLearner
  t-learner:
    class: cdm_agents.conditional.meta:TLearner
  x-learner:
    class: cdm_agents.conditional.meta:XLearner
  r-learner:
    class: cdm_agents.conditional.meta:RLearner
  dr-learner:
    class: cdm_agents.conditional.meta:DRLearner
  lp-r-learner:
    class: cdm_agents.conditional.local:LpRLearner
  causal-forest:
    class: cdm_agents.conditional.forest:CausalForest
    extra: causal
  dragonnet:
    class: cdm_agents.conditional.dragonnet:Dragonnet
    extra: deep
  front-door:
    class: cdm_agents.confounded.front_door:FrontDoor
  proximal:
    class: cdm_agents.confounded.proximal:Proximal
  iv:
    class: cdm_agents.confounded.iv:IV
  iv-regime:
    class: cdm_agents.confounded.iv:IVRegime
  front-door-q:
    class: cdm_agents.confounded.learners:FrontDoorQ
  iv-q:
    class: cdm_agents.confounded.learners:IVQ
  proximal-q:
    class: cdm_agents.confounded.learners:ProximalQ
  ppo:
    class: cdm_agents.deep.on_policy:PPO
    extra: deep
  recurrent-ppo:
    class: cdm_agents.deep.on_policy:RecurrentPPO
    extra: deep
  a2c:
    class: cdm_agents.deep.on_policy:A2C
    extra: deep
  trpo:
    class: cdm_agents.deep.on_policy:TRPO
    extra: deep
  dqn:
    class: cdm_agents.deep.dqn:DQN
    extra: deep
  double-dqn:
    class: cdm_agents.deep.dqn:DQN
    options: {double: true}
    extra: deep
  dueling-dqn:
    class: cdm_agents.deep.dqn:DQN
    options: {double: true, dueling: true}
    extra: deep
  bootstrapped-dqn:
    class: cdm_agents.deep.dqn:DQN
    options: {double: true, heads: 5, exploring: 0.0, epsilon: 0.01}
    extra: deep
  ars:
    class: cdm_agents.deep.ars:ARS
    extra: deep
  cql:
    class: cdm_agents.deep.cql:CQL
    extra: deep
  markov:
    class: cdm_agents.diagnostics.dynamics:MarkovTest
  stationarity:
    class: cdm_agents.diagnostics.dynamics:StationarityTest
  overlap:
    class: cdm_agents.diagnostics.design:OverlapCheck
  balance:
    class: cdm_agents.diagnostics.design:BalanceCheck
  instrument-strength:
    class: cdm_agents.diagnostics.design:InstrumentStrength
  wald:
    class: cdm_agents.hidden.linear_iv:Wald
  2sls:
    class: cdm_agents.hidden.linear_iv:TwoStageLeastSquares
  iv-dr:
    class: cdm_agents.hidden.robust_iv:InstrumentDR
  iv-learner:
    class: cdm_agents.hidden.robust_iv:InstrumentLearner
  proximal-2sls:
    class: cdm_agents.hidden.proxies:ProximalTwoStage
  proximal-dr:
    class: cdm_agents.hidden.proxies:ProximalDR
  fusion:
    class: cdm_agents.hidden.experiment:Fusion
  surrogate-index:
    class: cdm_agents.hidden.experiment:SurrogateIndex
  exposure-ipw:
    class: cdm_agents.interference.exposure:ExposureIPW
  exposure-hajek:
    class: cdm_agents.interference.exposure:ExposureHajek
  exposure-dr:
    class: cdm_agents.interference.exposure:ExposureDR
  cluster-ipw:
    class: cdm_agents.interference.clusters:ClusterIPW
  two-stage-trial:
    class: cdm_agents.interference.clusters:TwoStageTrial
  mean-field:
    class: cdm_agents.interference.mean_field:MeanField
  network-q:
    class: cdm_agents.interference.learners:NetworkQ
  network-a:
    class: cdm_agents.interference.learners:NetworkA
  batch-q:
    class: cdm_agents.learners.batch_q:BatchQ
  fqi:
    class: cdm_agents.learners.fqi:FQI
  a-learning:
    class: cdm_agents.learners.a_learning:ALearning
  dwols:
    class: cdm_agents.learners.a_learning:DWOLS
  owl:
    class: cdm_agents.learners.weighted:OWL
  dr-owl:
    class: cdm_agents.learners.weighted:AugmentedOWL
  value-search:
    class: cdm_agents.learners.weighted:ValueSearch
  policy-tree:
    class: cdm_agents.learners.trees:PolicyTree
  decision-list:
    class: cdm_agents.learners.trees:DecisionList
  v-learning:
    class: cdm_agents.learners.v_learning:VLearning
  model-planning:
    class: cdm_agents.learners.model_planning:ModelPlanning
  lcb:
    class: cdm_agents.learners.cautious:PessimisticFQI
  spibb:
    class: cdm_agents.learners.cautious:SPIBB
  behaviour-cloning:
    class: cdm_agents.learners.cautious:BehaviourCloning
  select:
    class: cdm_agents.learners.selection:Selection
  independent-q:
    class: cdm_agents.many.q_learning:IndependentQ
  mean-field-q:
    class: cdm_agents.many.q_learning:MeanFieldQ
  multi-agent-ucb:
    class: cdm_agents.many.bandits:MultiAgentUCB
  multi-agent-thompson:
    class: cdm_agents.many.bandits:MultiAgentThompson
  shared-ppo:
    class: cdm_agents.many.ppo:SharedPPO
    extra: deep
  mediation-product:
    class: cdm_agents.mediation.product:ProductOfCoefficients
  mediation-direct:
    class: cdm_agents.mediation.one_stage:MediationDirect
  mediation-ipw:
    class: cdm_agents.mediation.one_stage:MediationIPW
  mediation-robust:
    class: cdm_agents.mediation.one_stage:MediationRobust
  mediation-mdp:
    class: cdm_agents.mediation.over_time:DynamicMediation
  naive:
    class: cdm_agents.naive:Naive
  direct:
    class: cdm_agents.one_stage.direct:Direct
  ipw:
    class: cdm_agents.one_stage.ipw:IPW
  snipw:
    class: cdm_agents.one_stage.ipw:SNIPW
  aipw:
    class: cdm_agents.one_stage.aipw:AIPW
  tmle:
    class: cdm_agents.one_stage.tmle:TMLE
  switch-dr:
    class: cdm_agents.one_stage.shrunk:SwitchDR
  shrinkage-dr:
    class: cdm_agents.one_stage.shrunk:ShrinkageDR
  matching:
    class: cdm_agents.one_stage.matching:Matching
  propensity-matching:
    class: cdm_agents.one_stage.matching:Matching
    options: {by: propensity}
  prognostic-matching:
    class: cdm_agents.one_stage.matching:Matching
    options: {by: prognostic}
  double-score-matching:
    class: cdm_agents.one_stage.matching:Matching
    options: {by: double}
  kernel-ipw:
    class: cdm_agents.one_stage.kernel:KernelIPW
  kernel-dr:
    class: cdm_agents.one_stage.kernel:KernelDR
  online-a-learning:
    class: cdm_agents.online.regimes:OnlineALearning
  belief-agent:
    class: cdm_agents.online.belief:BeliefAgent
  trimming:
    class: cdm_agents.overlap.trimming:Trimming
  lipschitz-bounds:
    class: cdm_agents.overlap.lipschitz:LipschitzBounds
  did:
    class: cdm_agents.panel.did:DiD
  synthetic-control:
    class: cdm_agents.panel.synthetic:SyntheticControl
  synthetic-did:
    class: cdm_agents.panel.synthetic:SyntheticDiD
  matrix-completion:
    class: cdm_agents.panel.completion:MatrixCompletion
  multiple-imputation:
    class: cdm_agents.records.imputation:MultipleImputation
  censoring-weights:
    class: cdm_agents.records.censoring:CensoringWeights
  regression-calibration:
    class: cdm_agents.records.calibration:RegressionCalibration
  fqe:
    class: cdm_agents.sequential.fqe:FQE
  g-formula:
    class: cdm_agents.sequential.g_formula:GFormula
  tis:
    class: cdm_agents.sequential.importance:ImportanceSampling
    options: {per_decision: false}
  wtis:
    class: cdm_agents.sequential.importance:ImportanceSampling
    options: {per_decision: false, weighted: true}
  pdis:
    class: cdm_agents.sequential.importance:PDIS
  wpdis:
    class: cdm_agents.sequential.importance:ImportanceSampling
    options: {weighted: true}
  dr:
    class: cdm_agents.sequential.doubly_robust:DR
  mis:
    class: cdm_agents.sequential.marginal:MIS
  drl:
    class: cdm_agents.sequential.marginal:DRL
  mql:
    class: cdm_agents.sequential.minimax:MQL
  regime-ipw:
    class: cdm_agents.sequential.importance:RegimeIPW
  regime-aipw:
    class: cdm_agents.sequential.doubly_robust:RegimeAIPW
  model-based:
    class: cdm_agents.sequential.model_based:ModelBased
  msm:
    class: cdm_agents.sequential.msm:MSM
  pc:
    class: cdm_agents.structure.pc:PC
    extra: causal
  ges:
    class: cdm_agents.structure.ges:GES
  lingam:
    class: cdm_agents.structure.ordered:LiNGAM
    extra: causal
  additive-noise:
    class: cdm_agents.structure.ordered:AdditiveNoise
  notears:
    class: cdm_agents.structure.notears:NOTEARS
  q-learning:
    class: cdm_agents.tabular.temporal_difference:QLearning
  double-q-learning:
    class: cdm_agents.tabular.temporal_difference:DoubleQLearning
  sarsa:
    class: cdm_agents.tabular.temporal_difference:SARSA
  td-0:
    class: cdm_agents.tabular.prediction:TDPrediction
  first-visit-mc:
    class: cdm_agents.tabular.prediction:MonteCarloPrediction
  every-visit-mc:
    class: cdm_agents.tabular.prediction:MonteCarloPrediction
    options: {first_visit: false}
  mc-control:
    class: cdm_agents.tabular.monte_carlo:MonteCarloControl
  off-policy-mc:
    class: cdm_agents.tabular.monte_carlo:OffPolicyMonteCarlo
  reinforce:
    class: cdm_agents.tabular.policy_gradient:Reinforce
    options: {baseline: false}
  reinforce-baseline:
    class: cdm_agents.tabular.policy_gradient:Reinforce
  actor-critic:
    class: cdm_agents.tabular.policy_gradient:ActorCritic
  count-bonus:
    class: cdm_agents.tabular.model_based:CountBonus
  psrl:
    class: cdm_agents.tabular.model_based:PosteriorSampling

suites:
  quick:
    title: Methods that are right and methods that are fooled, in all six families
    episodes: 2000
    replications: 40
    envs:
      - id: cdm/ContextualBandit-v0
        methods: [naive, direct, ipw, aipw, batch-q, linucb]
      - id: cdm/MDP-v0
        methods: [naive, pdis, fqe, batch-q, q-learning]
      - id: cdm/POMDP-v0
        methods: [naive, pdis, fqe, proximal]
      - id: cdm/ConfoundedMDP-v0
        methods: [naive, fqe, front-door, proximal, batch-q, q-learning]
      - id: cdm/Interference-v0
        methods: [naive, ipw, exposure-ipw, exposure-hajek]
      - id: cdm/DTR-v0
        parameters: {chart: false}
        methods: [naive, fqe, g-formula, batch-q]
      - id: cdm/Sepsis-v0
        methods: [naive, pdis, fqe, batch-q]
      - id: cdm/MDP-v0
        parameters: {horizon: 5}
        methods: [q-learning, ppo]
        episodes: 1000
        replications: 4
  calibration:
    title: Coverage of every estimator wherever its assumptions hold
    episodes: 1000
    replications: 1000
    methods: estimators
    only_where_assumptions_hold: true
    envs:
      - all
      - {id: cdm/NieWager-v0, questions: EffectOnTreated()}
      - {id: cdm/ConfoundedBandit-v0, parameters: {reward: binary}, methods: [manski, balke-pearl]}
      - {id: cdm/ConfoundedBandit-v0, parameters: {confounding: 0, overlap: 0}, methods: trimming}
      - {id: cdm/DTR-v0, parameters: {confounding: 1, instrument: valid}, methods: [iv, iv-regime]}
      - {id: cdm/DTR-v0, parameters: {chart: false}, methods: [dr, g-formula, regime-aipw, auto]}
      - {id: cdm/Panel-v0, questions: EventStudy()}
      - {id: cdm/Mediation-v0, questions: [NaturalDirectEffect(), NaturalIndirectEffect()]}
      - id: cdm/ConfoundedMDP-v0
        parameters: {confounding: 0, mediator: invalid}
        questions: [NaturalDirectEffect(), NaturalIndirectEffect()]
      - id: cdm/Interference-v0
        questions: ["DirectEffect(high)", "SpilloverEffect(high, low)"]
      - id: cdm/MobileHealth-v0
        parameters: {horizon: 1, overlap: 0}
        questions: Effect(Always(1), Always(0))
        methods: [{name: lipschitz-bounds, options: {constant: 1.68}}]
      - {id: cdm/ContextualBandit-v0, transforms: [{kind: Missing, columns: x0}]}
      - {id: cdm/ContextualBandit-v0, transforms: [{kind: MeasurementError, replicate: true}]}
      - {id: cdm/MDP-v0, parameters: {horizon: 5}, transforms: [{kind: Dropout}]}
      - id: cdm/ContextualBandit-v0
        logged_by: linear-greedy
        methods: adaptive-dr
      - id: cdm/ContextualBandit-v0
        logged_by: linear-greedy
        questions: OptimalValue()
        methods: dream
  assumptions:
    title: Methods against broken assumptions
    episodes: 1000
    replications: 100
    methods: [aipw, fqe, dr, g-formula, front-door, iv, proximal, exposure-dr, did, matrix-completion]
    envs:
      - {label: nothing broken, id: cdm/ConfoundedMDP-v0, parameters: {horizon: 3, confounding: 0}}
      - {label: hidden confounding, id: cdm/ConfoundedMDP-v0, parameters: {horizon: 3}}
      - label: confounding, invalid mediator
        id: cdm/ConfoundedMDP-v0
        parameters: {horizon: 3, mediator: invalid}
      - label: confounding, invalid instrument
        id: cdm/ConfoundedMDP-v0
        parameters: {horizon: 3, instrument: invalid}
      - label: confounding, invalid proxies
        id: cdm/ConfoundedMDP-v0
        parameters: {horizon: 3, proxies: invalid}
      - {label: hidden state, id: cdm/POMDP-v0}
      - {label: not Markov, id: cdm/DTR-v0, parameters: {chart: false}}
      - {label: a network without interference, id: cdm/Interference-v0, parameters: {interference: 0}, episodes: 200}
      - {label: interference, id: cdm/Interference-v0, episodes: 200}
      - {label: a panel with parallel trends, id: cdm/Panel-v0}
      - {label: diverging trends, id: cdm/Panel-v0, parameters: {divergence: 1}}
  bandits:
    title: Bandit agents, and what logs, intentions and diagrams are worth to them
    episodes: 2000
    replications: 20
    envs:
      - id: cdm/MultiArmedBandit-v0
        grid: {reward: [bernoulli, gaussian]}
        methods:
          - epsilon-greedy
          - decaying-greedy
          - ucb
          - thompson
          - gradient-bandit
          - {name: thompson, options: {logged_episodes: 500}, label: warm thompson}
      - id: cdm/ContextualBandit-v0
        methods:
          - ucb
          - linucb
          - lints
          - linear-greedy
          - model-bandit
          - {name: linucb, options: {logged_episodes: 500}, label: warm linucb}
      - id: cdm/ContextualBandit-v0
        parameters: {confounding: 1.0}
        methods:
          - linucb
          - {name: linucb, options: {logged_episodes: 500}, label: warm linucb}
      - id: cdm/ContextualBandit-v0
        parameters: {reward: logistic}
        methods: [linucb, logistic-ucb, logistic-thompson]
      - id: cdm/ContextualBandit-v0
        parameters: {reward: nonlinear}
        methods: [linucb, linear-greedy, ipw-greedy, dr-greedy]
      - id: cdm/MultiArmedBandit-v0
        parameters: {reward: gaussian, horizon: 20, task_spread: 0.5, features: 3}
        methods: [meta-thompson, multi-task-thompson]
        episodes: 100
      - id: cdm/Slate-v0
        methods: [cascade-ucb, cascade-thompson]
      - id: cdm/Slate-v0
        parameters: {feedback: semi-bandit}
        methods: [combinatorial-ucb, combinatorial-thompson]
      - id: cdm/Slate-v0
        parameters: {feedback: multinomial-logit}
        methods: [mnl-ucb, mnl-thompson, combinatorial-thompson]
      - id: cdm/GreedyCasino-v0
        parameters: {sees_intent: true}
        methods: [thompson, intent-thompson]
      - id: cdm/CausalBandit-v0
        methods: [ucb, bounded-ucb, thompson, pomis-thompson]
      - id: cdm/NonCompliance-v0
        methods: [decaying-greedy, instrument-bandit, linucb]
  online-rl:
    title: Online agents, by the regret of what they play
    episodes: 1000
    replications: 20
    envs:
      - id: cdm/MDP-v0
        methods: [q-learning, double-q-learning, sarsa, mc-control, off-policy-mc, reinforce,
                  reinforce-baseline, actor-critic, count-bonus, psrl]
      - id: cdm/RiverSwim-v0
        methods: [q-learning, actor-critic, count-bonus, psrl]
      - id: cdm/MaximizationBias-v0
        episodes: 300
        replications: 200
        methods:
          - {name: q-learning, options: {epsilon: 0.1, step_size: 0.1}, label: q-learning-fixed}
          - {name: double-q-learning, options: {epsilon: 0.1, step_size: 0.1}, label: double-q-learning-fixed}
      - id: cdm/Sepsis-v0
        methods: [q-learning, sarsa, mc-control, actor-critic]
      - id: cdm/POMDP-v0
        methods: [q-learning, reinforce-baseline, belief-agent]
      - id: cdm/Tiger-v0
        methods: [q-learning, belief-agent]
      - id: cdm/DTR-v0
        methods: [online-a-learning]
      - id: cdm/CD4-v0
        methods: [online-a-learning]
  offline-learning:
    title: The true regret of policies learned from logs, against the size of the log
    episodes: [250, 1000, 4000]
    replications: 10
    envs:
      - id: cdm/ContextualBandit-v0
        methods: [batch-q, a-learning, owl, dr-owl, value-search, policy-tree]
      - id: cdm/DTR-v0
        methods: [batch-q, a-learning, dwols, dr-owl, decision-list, model-planning]
      - id: cdm/MobileHealth-v0
        methods: [fqi, v-learning, lcb]
        episodes: [10, 40, 160]
      - id: cdm/Sepsis-v0
        methods: [fqi, model-planning, lcb, spibb, behaviour-cloning, select]
        episodes: [500, 2000, 8000]
  deep-rl:
    title: Deep agents, with and without a start from a log
    episodes: 600
    replications: 3
    envs:
      - id: cdm/MDP-v0
        parameters: {horizon: 5}
        methods:
          - q-learning
          - dqn
          - double-dqn
          - dueling-dqn
          - bootstrapped-dqn
          - a2c
          - ppo
          - trpo
          - ars
          - {name: ppo, options: {start_from: batch-q}, label: warm ppo}
      - id: cdm/ContextualBandit-v0
        parameters: {reward: nonlinear}
        methods: [linucb, dqn, ppo, trpo]
        episodes: 1500
      - id: cdm/POMDP-v0
        parameters: {horizon: 5}
        methods: [ppo, recurrent-ppo]
  multi-agent:
    title: Selfish units, and units that mind their neighbours
    episodes: 600
    replications: 10
    envs:
      - id: cdm/Interference-v0
        methods:
          - independent-q
          - mean-field-q
          - {name: independent-q, options: {cooperation: 1}, label: cooperative independent-q}
          - {name: mean-field-q, options: {cooperation: 1}, label: cooperative mean-field-q}
          - multi-agent-ucb
          - multi-agent-thompson
          - shared-ppo
      - id: cdm/Vaccination-v0
        methods:
          - independent-q
          - mean-field-q
          - {name: independent-q, options: {cooperation: 1}, label: cooperative independent-q}
          - {name: mean-field-q, options: {cooperation: 1}, label: cooperative mean-field-q}
          - multi-agent-ucb
          - multi-agent-thompson
          - shared-ppo
  structure:
    title: Learning the graph, where each learner's assumptions hold and where they do not
    episodes: 2000
    replications: 20
    envs:
      - id: cdm/Mediation-v0
        parameters: {mediators: 6}
        questions: [Graph()]
        methods: [pc, ges, lingam, additive-noise, notears]
      - id: cdm/Mediation-v0
        parameters: {mediators: 6, noise: uniform}
        questions: [Graph()]
        methods: [pc, ges, lingam, additive-noise, notears]
      - id: cdm/Mediation-v0
        parameters: {mediators: 6, linear: false}
        questions: [Graph()]
        methods: [pc, ges, lingam, additive-noise, notears]
      - id: cdm/Mediation-v0
        parameters: {mediators: 6, confounding: 0.5}
        questions: [Graph()]
        methods: [pc, ges, lingam, additive-noise, notears]
