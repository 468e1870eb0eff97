# The numbers and testable statements of "Regularization: fitting less to generalize better".
# Only the scorecard's verdicts read this file. `RULES` in fitless/article/scorecard.py defines each
# kind, and the fields of `Claim` in fitless/article/claims/records.py are the options.

# The settings that each result must have for its claims to apply. The seeds are inferred.
setup:
  sine_baseline: &unregularized
    sampling: one sample
    data: &sine {seed: 9, train_size: 20, validation_size: 500, noise: 0.25, curve: null}
    model: &network
      {hidden: [64, 64], init: he, <<: &plain {activation: relu, batch_norm: false, skip: false,
                                               width: null, kernels: []}}
    training:
      <<: &adam {optimizer: adam, learning_rate: 0.003, steps: 30000, epochs: null, batch_size: null,
                 loss: auto, <<: &simple {schedule: constant, warmup: 0, clip_norm: null, augment: null}}
      precision: float64
      records: 80
  sine_members: *unregularized
  sine_ensemble: {<<: *unregularized, size: 5}
  sine_l2:
    sampling: one sample
    data: *sine
    model: *network
    training: *adam
    method: {title: L2 penalty}
    contains: {strength: [1.0e-5, 3.0e-5, 1.0e-4, 3.0e-4, 0.001, 0.003, 0.01, 0.03, 0.1]}
  sine_dropout:
    sampling: one sample
    data: *sine
    model: *network
    training: *adam
    method: {title: Dropout}
    contains: {strength: [0.1, 0.3, 0.5]}
  sine_double_descent:
    data: *sine
    settings: {draws: 60, seed: 100, frequency_sd: 40}
    contains: {units: [2, 8, 19, 60, 1000, 3000], penalty: [0, 0.01]}
  circle_baseline: &circle
    data: {train_size: 50, test_size: 450, noise: 0.5}
    model: {hidden: [8, 8, 8], init: playground, <<: *plain}
    training: {loss: playground, optimizer: sgd, learning_rate: 0.03, momentum: 0, batch_size: 10,
               shuffle: false, epochs: 800, steps: null, <<: *simple}
  circle_l2: {<<: *circle, method: {title: L2 penalty}, contains: {strength: [0.03, 0.3]}}

# section: {id: [kind, claim, printed, options]}
claims:
  Introduction:
    earlier_degrees: [given, Polynomial degrees chosen between in an earlier article, "3, 9"]
  "1":
    sizes: [given, Training and validation points, "20, 500"]
    noise: [given, Range of x; standard deviation of the noise, "0, 1; 0.25"]
    layers: [given, Layer sizes, "1, 64, 64, 1"]
    recipe: [given, Learning rate; steps of Adam, "0.003; 30000"]
    noise_floor: [arithmetic, Variance of the noise, "0.0625"]
    parameters: [arithmetic, Parameters of the network, "4353"]
    parameters_per_point: [arithmetic, Parameters for each training point, more than 200]
    plain_train: [chaotic, Unregularized training error, "0.0091"]
    plain_validation: [chaotic, Unregularized validation error, "0.157"]
    plain_overfits: [statement, The unregularized training error, below the noise floor]
  "2":
    decay_factor: [arithmetic, "Decay factor for α = 0.1, λ = 0.01", "0.998"]
    decay_left: [arithmetic, "Fraction of a weight left after 1,000 such steps", "0.135"]
    sweep: [given, "Values of λ in the sweep; the smallest, the largest", "9; 0.00001, 0.1"]
    l2_best:
      - statement
      - The best of the nine L2 penalties
      - λ = 0.003
      - found_is: best λ
        why: the article trained one network, and λ = 0.003 and 0.01 are close on its sample
    l2_train: [chaotic, Training error at λ = 0.003, "0.0351"]
    l2_validation: [chaotic, Validation error at λ = 0.003, "0.0818"]
    l2_largest: [chaotic, Largest weight at λ = 0.003, "1.54"]
    plain_largest: [chaotic, Largest unregularized weight, "8.03"]
    l2_squares: [chaotic, Sum of squared weights at λ = 0.003, "20.8"]
    plain_squares: [chaotic, Sum of squared unregularized weights, "566.7"]
    l2_helps: [statement, Validation error at λ = 0.003, below the unregularized one]
    l2_dominates: [statement, Validation error past λ = 0.01, it rises]
    l2_underfit: [exact, Training and validation error at λ = 0.1, "0.65, 0.65", {unit: 0.05}]
    circle_setup: [given, "Circle: hidden layers; units in each; fraction of points in the training set", "3; 8; 0.1"]
    circle_parameters: [arithmetic, "Parameters of the circle's network", "177"]
    circle_turn: [chaotic, "Epoch of the lowest test loss on the circle", "100"]
    circle_train: [statement, "Training loss on the circle at epoch 800", 0.2 or lower]
    circle_test: [statement, "Test loss on the circle at epoch 800", above 0.4]
    circle_mild_train: [chaotic, "Training loss on the circle at λ = 0.03", "0.27"]
    circle_mild_test: [chaotic, "Test loss on the circle at λ = 0.03", "0.36"]
    circle_strong_train: [chaotic, "Training loss on the circle at λ = 0.3", "0.5"]
    circle_strong_test: [chaotic, "Test loss on the circle at λ = 0.3", "0.5"]
    map_penalty: [arithmetic, "MAP λ for noise 0.25, prior 1 and 20 points", "0.0031"]
  "3":
    best_step: [exact, Recorded step with the lowest validation error, "312"]
    best_train: [exact, Training error at that step, "0.0327"]
    best_validation: [exact, Validation error at that step, "0.0925"]
    stopping_helps: [statement, Validation error after the best step, it rises]
    equivalent_steps: [arithmetic, "Steps that match λ = 0.005 at α = 0.1", "1000"]
    kept_by_penalty: [arithmetic, Fraction that λ = 0.005 keeps at h = 0.01, "0.5"]
    kept_by_descent: [arithmetic, "Fraction that 1,000 steps keep at h = 0.01", "0.63"]
  "4":
    variance_of_five: [arithmetic, "Variance factor for ρ = 0.5, M = 5", "0.6"]
    variance_limit: [repeat, Minimum variance factor for ρ = 0.8, "0.8"]
    member_1: [repeat, Validation error of the first of five networks, "0.157"]
    other_members: [chaotic, Validation errors of the other four, "0.204, 0.146, 0.174, 0.134"]
    members_mean: [chaotic, Mean validation error of five networks, "0.163"]
    ensemble_validation: [chaotic, Validation error of their average, "0.139"]
    member_deviation: [chaotic, A member's mean squared error against the true curve, "0.089"]
    ensemble_deviation: [chaotic, The ensemble's mean squared error against the true curve, "0.065"]
    correlation: [chaotic, Correlation between the members' residuals, "0.73", {below_one: true}]
    uncorrelated: [repeat, One minus that correlation, "0.27"]
    predicted_factor: [arithmetic, Factor that equation 9.7 then gives, "0.78"]
    predicted_deviation: [arithmetic, Error that equation 9.7 then predicts, "0.070"]
    disagreement:
      - statement
      - The ensemble's error against the true curve, by quintile of its members' variance
      - largest in the top quintile
      - found_is: ratio of the top quintile's error to the others'
        why: members that share a sample have correlated errors
  "5":
    dropout_example: [arithmetic, "(0.8, 1.2, 0, 2.0) under mask (1, 0, 1, 1) at p = 0.5", "1.6, 0, 0, 4.0"]
    dropout_1: [chaotic, Validation error under dropout at p = 0.1, "0.113"]
    dropout_3: [chaotic, Validation error under dropout at p = 0.3, "0.093"]
    dropout_5: [chaotic, Validation error under dropout at p = 0.5, "0.103"]
    dropout_train: [chaotic, Training error under dropout at p = 0.5, "0.067"]
    dropout_above_floor: [statement, Training error under dropout at p = 0.5, not below the noise floor]
    dropout_averages:
      - statement
      - The full dropout network against the mean over 200 masks, at all three values of p
      - approximately equal (tested here as a root mean squared difference below 0.05)
      - found_is: difference at the worst p
        why: the two are equal only if no nonlinearity follows the dropped layer
    hidden_units: [arithmetic, "Hidden units, n, which make 2ⁿ subnetworks", "128"]
    dropout_factor: [arithmetic, Factor of the penalty in equation 9.9 at p = 0.5, "1"]
    dropout_usual: [given, Usual dropout rates; in transformers, "0.1 to 0.5; 0.1"]
  "6":
    rotated_digit: [given, A digit; a rotation in degrees; the digit it becomes, "6; 180; 9"]
    probabilities: [arithmetic, "Softmax of (2.0, 0.5, −1.0)", "0.786, 0.175, 0.039"]
    smoothed_target: [arithmetic, "Target for ε = 0.1, K = 3", "0.933, 0.033, 0.033"]
    smoothed_signal: [arithmetic, Error signal with that target, "-0.148, 0.142, 0.006"]
    one_hot_signal: [arithmetic, Its first element with a one-hot target, "-0.214"]
  "7":
    memorization_year: [given, Year of the random-label experiment on CIFAR-10, "2017"]
    cosine_setup: [given, Standard deviation of the frequencies; replicates; λ, "40; 60; 0.01"]
    descent_2: [exact, Median validation error at N = 2, "0.70"]
    descent_8: [exact, Median validation error at N = 8, "0.45"]
    first_minimum:
      - extremum
      - N at the first minimum of figure 9.3
      - "8"
      - why: it depends on the grid of N, which the article does not list
    peak_place: [extremum, N + 1 at the peak of figure 9.3, "20"]
    descent_19: [exact, Median validation error at the peak, "5500", {unit: 100}]
    descent_60: [exact, Median validation error at N = 60, "2.7"]
    descent_1000: [exact, "Median validation error at N = 1,000", "0.30"]
    descent_3000: [exact, "Median validation error at N = 3,000", "0.297"]
    second_descent: [statement, "The median at N = 3,000", below the first minimum]
    peak_removed: [statement, "With λ = 0.01, the error at N = 19", no higher than at N = 2 or 8]
    l2_rounded: [repeat, "Validation error at λ = 0.003, quoted again", "0.082"]
  "8":
    usual_penalty: [given, Usual λ, 0.00001 to 0.1]
    usual_dropout: [given, Usual dropout rate, 0.1 to 0.5]
    usual_smoothing: [given, Usual ε, "0.1"]
    usual_ensemble: [given, Usual size of an ensemble, 3 to 10]
  Problems:
    problem_1: [arithmetic, "9.1: MAP λ for noise 0.5, prior 0.1 and 100 points", "0.25"]
    problem_2: [arithmetic, "9.2: steps in which a factor of 0.998 halves a weight", "346"]
    problem_3: [arithmetic, "9.3: variance factor for ρ = 0.8 with ten models, and its limit", "0.82, 0.8"]
    problem_4: [arithmetic, "9.4: (2.0, 1.0, 0.5, 3.0) under mask (1, 1, 0, 1) at p = 0.2", "2.5, 1.25, 0, 3.75"]
    problem_5: [arithmetic, "9.5: a linear model's expected loss under input noise", equation 9.10]
    problem_6_target: [arithmetic, "9.6: targets for ε = 0.1, K = 10", "0.91, 0.01"]
    problem_6_loss: [arithmetic, "9.6: minimum cross-entropy", "0.500"]
    problem_7: [repeat, "9.7: fraction kept at h = 0.01 by descent and by the penalty", "0.632, 0.5"]
