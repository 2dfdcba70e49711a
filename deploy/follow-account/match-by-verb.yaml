- op: replace
  path: /spec/matchConditions
  value:
    # The default account counts without the verb, which a return to the plain files takes away before the policy follows.
    # A request that is under way as the role is deleted arrives here with neither verb, and must still be judged.
    - name: only-the-labeller
      expression: |-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && (request.userInfo.username == 'system:serviceaccount:kube-system:amdgpu-labeller'
          || authorizer.group('').resource('nodes').check('confined-as-amdgpu-labeller').allowed()
          || request.userInfo.username.contains('amdgpu-labeller')
            && !authorizer.requestResource.check('patch').allowed())
    - name: not-an-account-that-holds-every-verb
      expression: |-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && !authorizer.group('').resource('nodes').check('held-only-by-wildcard').allowed()
