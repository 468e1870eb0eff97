# The settings of every experiment. A file given with --configfile is merged over this one,
# and `null` removes a study or a sweep. docs/configuration.md lists all keys and their limits.

device: cpu # or cuda
draws: 20 # number of replicates on generated data; each has its own sample and initial weights
draws_per_job: 20 # number of those replicates that one job trains
seeds: 10 # number of replicates on fixed data: folds of a file, or networks on the article's sample
seeds_per_job: 10
style: paper # or slides, or a matplotlib style file

studies:
  # The article's running example. Its seeds are inferred: see docs/reproduction.md.
  sine:
    keep_sample: true # also train on the article's sample, for its figures and the scorecard
    data: &sine
      source: sine
      seed: 9
      train_size: 20
      validation_size: 500
      test_size: 2000 # never used for selection
      noise: 0.25
    model: {hidden: [64, 64]}
    training:
      steps: 30000 # of full-batch Adam
      learning_rate: 0.003
      baseline_precision: float64 # in float32, rounding can move the best step of figure 9.2
      check_every: 10 # epochs between the checks of early stopping
    sweeps:
      l2: [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
      l1: [3e-4, 1e-3, 3e-3, 1e-2]
      adamw: [0.1, 0.3, 1, 3]
      early_stopping: [300, 1000, 3000] # patience, in checks; the loss has long plateaus
      dropout: [0.03, 0.1, 0.3, 0.5]
      input_noise: [0.01, 0.02, 0.04, 0.08]
      mirror: [0.5] # fraction of the examples that are mirrored
      mixup: [0.003, 0.015, 0.07, 0.3]
      bagging: [1] # bootstrap samples as large as the training set
      l2_dropout: {l2: [3e-4, 1e-3, 3e-3], dropout: 0.1} # both at once; only l2 is tuned
      lower_learning_rate: {training.learning_rate: [1e-5, 3e-5, 1e-4, 3e-4]} # for comparison
    not_compared: # plotted in figure 9.1 only, so that l2 has no larger grid than other methods
      l2: [1e-5, 3e-5, 1e-4, 3e-2, 1e-1]
    ensemble_size: 5 # networks in each replicate's ensemble
    double_descent: # figure 9.3: random cosine features, solved exactly
      penalties: [0, 0.01]
      draws: 60 # number of random first layers
      seed: 100 # of the first of them
      # `units` and `frequency_sd` follow data.train_size unless they are set.

  # Section 2's TensorFlow Playground example. Each replicate samples its own points.
  circle:
    data: {source: circle, seed: 0, train_size: 50, validation_size: 0, test_size: 450, noise: 0.5}
    model: {hidden: [8, 8, 8], init: playground}
    training:
      loss: playground
      optimizer: sgd
      learning_rate: 0.03
      batch_size: 10
      shuffle: false
      epochs: 800
    sweeps:
      l2: [0.03, 0.3]

  # Label smoothing needs cross-entropy and a network that can fit every training label.
  smoothing:
    data: {source: circle, seed: 0, train_size: 50, validation_size: 450, test_size: 1000, noise: 0.3}
    model: {hidden: [32, 32]}
    training: {steps: 5000, learning_rate: 0.01}
    sweeps:
      label_smoothing: [0.03, 0.1, 0.3, 0.6]

  # The studies below are built by `snakemake deep`. Their `seeds` is their number of replicates.
  # In a study that compares methods, each replicate has an independent sample of the data.
  true_labels: &memorization
    deep: true
    seeds: 3
    data: &mnist1d {source: mnist1d, seed: 42, train_size: 4000, validation_size: 0, test_size: 1000}
    model: {hidden: [256, 256]}
    training: {epochs: 150, batch_size: 100, learning_rate: 0.001, records: 40}
  random_labels:
    <<: *memorization
    data: {<<: *mnist1d, label_noise: 1}

  double_descent: # the training configuration of MNIST-1D's authors
    deep: true
    seeds: 3
    data: {<<: *mnist1d, test_size: 12000, label_noise: 0.15}
    model: {hidden: [100, 100], init: torch}
    widths: [4, 8, 16, 24, 34, 47, 61, 80, 104, 170, 300] # each replaces the hidden sizes
    training:
      {optimizer: sgd, learning_rate: 0.01, momentum: 0.9, batch_size: 100, epochs: 500, records: 60}
    sweeps:
      l2: [2e-3]

  methods:
    title: Regularizers on MNIST-1D
    deep: true
    seeds: 10
    data: &tuned {<<: *mnist1d, validation_size: 1000, test_size: 3000}
    model: {hidden: [100, 100]}
    # Every method tunes the learning rate, since raising it gains as much as some regularizers do.
    training: &adam {epochs: 200, batch_size: 100, learning_rate: [0.003, 0.01, 0.03], records: 40}
    sweeps:
      shift: [2, 6, 12, 20] # a shift of up to ±20 covers every rotation
      mixup: [0.1, 0.3, 1, 3]
      dropout: [0.1, 0.2, 0.3, 0.5]
      adamw: [0.1, 0.3, 1, 3]
      label_smoothing: [0.03, 0.1, 0.3, 0.6]

  architectures: &architectures # the training configuration of MNIST-1D's authors
    title: Convolution
    about: A CNN and a linear model, against an MLP with a skip connection.
    deep: true
    seeds: 10
    data: *mnist1d
    model: {init: torch}
    training: {steps: 8000, batch_size: 100, shuffle: false, learning_rate: 0.01, records: 12}
    vary:
      model:
        mlp: {hidden: [100, 100], skip: true} # the first level is the baseline
        linear: {hidden: []}
        cnn: &cnn {kernels: [5, 3, 3], channels: 25, init: torch}
  architectures_shuffled:
    <<: *architectures
    title: Convolution, with the positions shuffled
    about: The same three models, after the 40 positions are permuted alike in every example.
    data: {<<: *mnist1d, shuffle_positions: true}

  batch_norm:
    title: Batch norm
    about: Batch norm before each ReLU, alone and with dropout.
    deep: true
    seeds: 10
    data: *tuned
    model: {hidden: [100, 100], init: torch}
    training: {<<: *adam, learning_rate: 0.003, records: 12}
    vary: {model.batch_norm: [false, true]}
    sweeps:
      dropout: [0.2]

  batch_size:
    title: Small batches
    about: SGD with momentum, at several batch sizes.
    deep: true
    seeds: 10
    data: *mnist1d
    model: {hidden: [100, 100], init: torch}
    training: {optimizer: sgd, learning_rate: 0.01, momentum: 0.9, epochs: 200, records: 12}
    vary:
      training.batch_size: # at 0.01, the smallest does not converge and the largest are too slow
        - {batch_size: 10, learning_rate: 0.005}
        - 30
        - 100
        - {batch_size: 500, learning_rate: 0.05, epochs: 300}
        - {batch_size: 4000, learning_rate: 0.1, epochs: 1200}

  even_digits: # the pretraining for `transfer`
    deep: true
    seeds: 10
    draws: 10
    data: {<<: *mnist1d, train_size: 8000, digits: [0, 2, 4, 6, 8]}
    model: *cnn
    training: {steps: 3000, batch_size: 100, learning_rate: 0.01, records: 12}
  transfer:
    title: Transfer
    about: A CNN that was trained on even digits gets a new last layer, and learns the odd ones.
    deep: true
    seeds: 10
    start_from: even_digits
    data: {<<: *mnist1d, seed: 43, train_size: 50, digits: [1, 3, 5, 7, 9]}
    model: *cnn
    training: {steps: 600, batch_size: 100, learning_rate: 0.01, records: 12}
    vary: {data.train_size: [50, 200, 800]}

  sample_size:
    title: Sample size
    about: The sine again, with fewer and with more training points.
    deep: true
    seeds: 20
    data: *sine
    model: {hidden: [64, 64]}
    training: {steps: 10000, learning_rate: 0.003, records: 12}
    vary: {data.train_size: [10, 40, 160]}
    sweeps:
      l2: [3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]

# Figure 9.2b: gradient descent beside an L2 penalty on a quadratic loss.
quadratic: {penalty: 0.005, learning_rate: 0.1, steps: 1000}

# The course page's polynomial fits. docs/methods.md gives their convention for λ.
polynomial:
  seed: 0
  train_size: 10
  noise: 0.25
  max_degree: 9
  penalties: [0, 1e-12, 1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10]

# The defaults for your own table: --config table=FILE target=COLUMN. Each replicate is one fold.
table_defaults:
  data: {seed: 0, validation_share: 0.16, test_share: 0.2}
  model: {hidden: [64, 64]}
  training:
    steps: 3000 # or the epochs, whichever is longer
    epochs: 30
    batch_size: 64
    learning_rate: 0.014
    schedule: linear # the decay matters most for large tables, which do not stop early
    check_every: 2
    records: 12
  sweeps:
    early_stopping: [200]
    l2: [1e-4, 1e-3, 1e-2, 0.1]
    l1: [1e-4, 1e-3, 1e-2, 0.1]
    adamw: [0.1, 1, 3, 10]
    dropout: [0.1, 0.3, 0.5]
    input_noise: [0.03, 0.1, 0.3, 0.6, 1]
  combine_with: {early_stopping: 200} # so every method also selects its stopping step
